package resiliencegrpc

import (
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/resilience/resilience"
)

// progressBytes is how much a two-way stream must send to show that its server is
// reading: HTTP/2's initial window. Less also fits in the buffers of a server that
// has hung. If it is larger, a slow upload with a waiting receiver times out.
const progressBytes = 64 << 10

// waits tell a flow when its stream is waiting for the server, which a sender and
// a receiver may be doing at once. Nil waits do nothing.
type waits struct {
	flow   *resilience.Flow
	twoWay bool

	mu                 sync.Mutex
	receivers, senders int
	sent               int  // bytes, since the idle limit last started
	replying           bool // a two-way server has begun to, so our slow reader may be what blocks a sender
	waiting            bool // as the flow was last told
}

// update makes a change, which reports whether the server has shown progress.
func (w *waits) update(change func() (progress bool)) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	restart := change() || !w.waiting
	if w.waiting = w.receivers > 0 || w.senders > 0 && !w.replying; !w.waiting {
		w.flow.Received()
	} else if restart {
		w.sent = 0
		w.flow.Waiting()
	}
}

func (w *waits) beginReceive() { w.update(func() bool { w.receivers++; return false }) }
func (w *waits) endReceive()   { w.update(func() bool { w.receivers--; return true }) }
func (w *waits) beginSend()    { w.update(func() bool { w.senders++; return false }) }
func (w *waits) gotHeader()    { w.update(func() bool { w.replying = w.twoWay; return false }) }

func (w *waits) endSend(m any) {
	w.update(func() bool {
		if p, ok := m.(proto.Message); ok && w.twoWay && w.receivers > 0 {
			w.sent += proto.Size(p)
		}
		w.senders--
		return !w.twoWay || w.sent >= progressBytes // an upload's server owes no reply until its end
	})
}

package resiliencegrpc

import (
	"sync"

	"github.com/resilience/resilience"
)

// waits tell a flow when its stream is waiting for the server, which a sender and
// a receiver may be doing at once. Only a message from the server restarts the
// idle limit: sending also succeeds into the buffers of a server that has hung.
// Nil waits do nothing.
type waits struct {
	flow    *resilience.Flow
	mu      sync.Mutex
	waiting int
}

func (w *waits) begin() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting++; w.waiting == 1 {
		w.flow.Waiting()
	}
}

func (w *waits) end(received bool) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting--; w.waiting == 0 {
		w.flow.Received()
	} else if received {
		w.flow.Waiting()
	}
}

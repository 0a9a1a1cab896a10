package resiliencehttp_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
)

// A cutter is a listener that closes a connection once, at a chosen step. Each
// read or write of the server is two steps: its start and its middle.
type cutter struct {
	net.Listener
	stepsLeft atomic.Int64 // the cut is at the step that takes this to 0
	cut       atomic.Bool
}

func (c *cutter) Accept() (net.Conn, error) {
	conn, err := c.Listener.Accept()
	return &cutConn{conn, c}, err
}

// allow returns how many of n bytes pass, and whether the connection survives.
func (c *cutter) allow(n int) (int, bool) {
	for _, passed := range []int{0, n / 2} {
		if n > 0 && c.stepsLeft.Add(-1) == 0 {
			c.cut.Store(true)
			return passed, false
		}
	}
	return n, true
}

type cutConn struct {
	net.Conn
	cutter *cutter
}

func (c *cutConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	n, ok := c.cutter.allow(n)
	if !ok {
		c.Close()
	}
	return n, err
}

func (c *cutConn) Write(p []byte) (int, error) {
	n, ok := c.cutter.allow(len(p))
	if n, err := c.Conn.Write(p[:n]); ok {
		return n, err
	}
	c.Close()
	return n, net.ErrClosed
}

// A cutCase is a POST over one kind of connection.
type cutCase struct {
	tls, http2, reused bool
	body               string
}

// A cutResult is what the client claimed, and what the server did.
type cutResult struct {
	err      error
	verdicts verdicts // of each attempt
	handled  int32
	wasCut   bool
}

func (c cutCase) run(t *testing.T, step int64) cutResult {
	var handled atomic.Int32
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			handled.Add(1) // before the body: a handler can act on the headers alone
		}
		answer(200, "head")(w, r)
		w.(http.Flusher).Flush()
		_, _ = io.WriteString(w, "tail")
	}))
	listener := &cutter{Listener: s.Listener}
	s.Listener, s.Config.ErrorLog, s.EnableHTTP2 = listener, quiet, c.http2
	if c.tls {
		s.StartTLS()
	} else {
		s.Start()
	}
	rec := new(testkit.Recorder)
	rt := over(s.Client().Transport, chain(retryAtOnce(), rec), resiliencehttp.WithUnknownOutcomes(), resiliencehttp.WithWholeBodies(100))
	if c.reused {
		wantReply(t, rt, get(t, s.URL), 200, "headtail")
	}
	earlier := len(rec.Verdicts())

	listener.stepsLeft.Store(step)
	got, err := send(rt, request(t, "POST", s.URL, strings.NewReader(c.body)))
	result := cutResult{err: err, verdicts: rec.Verdicts()[earlier:], wasCut: listener.cut.Load()}
	if err == nil {
		testkit.Equal(t, "reply", got, reply{200, "headtail"})
	}
	s.CloseClientConnections()
	s.Close()
	result.handled = handled.Load()
	return result
}

func TestErrorTellsWhatTheServerDidWhereverTheConnectionIsCut(t *testing.T) {
	t.Parallel()
	var cases []cutCase
	for _, c := range []cutCase{{}, {tls: true}, {tls: true, http2: true}} {
		for _, c.reused = range []bool{false, true} {
			for _, c.body = range []string{"", strings.Repeat("x", 6<<10)} {
				cases = append(cases, c)
			}
		}
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("tls=%v,http2=%v,reused=%v,body=%d", c.tls, c.http2, c.reused, len(c.body)), func(t *testing.T) {
			var lost, retried int
			for step := int64(1); ; step++ {
				r := c.run(t, step)
				switch {
				case r.handled > 1:
					t.Errorf("step %d: applied %d times, with verdicts %v", step, r.handled, r.verdicts)
				case r.err == nil:
					testkit.Equal(t, "times applied with no error", r.handled, 1)
					retried += len(r.verdicts) - 1
				case !errors.Is(r.err, resilience.ErrOutcomeUnknown):
					t.Errorf("step %d: %q is neither unknown nor retried, and was applied %d times", step, r.err, r.handled)
				default:
					testkit.Equal(t, "verdict of "+r.err.Error(), r.verdicts[len(r.verdicts)-1], finalFailure)
					lost += int(r.handled)
				}
				if !r.wasCut {
					break
				}
			}
			testkit.Equal(t, "some answer was lost", lost > 0, true)
			if c.tls && !c.reused {
				testkit.Equal(t, "some handshake was retried", retried > 0, true)
			}
		})
	}
}

package resiliencehttp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func TestSlowLargeBodyArrivesWholeAfterTheTransportReturned(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		returned := make(chan struct{})
		s := p.serve(t, func(w http.ResponseWriter, _ *http.Request) {
			for range 64 {
				w.(http.Flusher).Flush()
				<-returned
				_, _ = w.Write(make([]byte, 16<<10))
			}
		})
		resp := open(t, s.transport(chain(timeout.New(time.Hour), retry.New(), timeout.New(time.Hour))), get(t, s.URL))
		close(returned)
		n, err := io.Copy(io.Discard, resp.Body)
		if n != 1<<20 || err != nil {
			t.Errorf("read %d bytes, with error %v", n, err)
		}
	})
}

func TestPermitIsHeldUntilTheBodyIsDone(t *testing.T) {
	type handles struct {
		body   io.ReadCloser
		more   chan struct{}
		cancel func()
	}
	ends := map[string]func(handles){
		"EOF":     func(h handles) { close(h.more); _, _ = io.ReadAll(h.body) },
		"Close":   func(h handles) { h.body.Close() },
		"cancel":  func(h handles) { h.cancel() },
		"timeout": func(handles) { time.Sleep(time.Minute) },
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, end := range ends {
			for _, code := range []int{200, 503} {
				synctest.Test(t, func(t *testing.T) {
					more, b := make(chan struct{}), bulkhead.New(1)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					rt := over(p.bubbled(t, stream(code, more)), chain(timeout.New(time.Minute), b))
					resp := open(t, rt, get(t, nowhere).WithContext(ctx))
					synctest.Wait()
					testkit.Equal(t, "in flight before "+name, b.InFlight(), 1)
					end(handles{resp.Body, more, cancel})
					synctest.Wait()
					testkit.Equal(t, "in flight after "+name, b.InFlight(), 0)
					resp.Body.Close()
					testkit.Equal(t, "in flight after a further Close", b.InFlight(), 0)
				})
			}
		}
	})
}

func TestResponseWithoutABodyHoldsNothing(t *testing.T) {
	b := bulkhead.New(1)
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := p.serve(t, answer(204, ""), answer(304, ""))
		for range 2 {
			testkit.Equal(t, "body is NoBody", open(t, s.transport(b), get(t, s.URL)).Body == http.NoBody, true)
		}
	})
	s := protocol(2).serve(t, answer(200, ""))
	open(t, s.transport(b), request(t, "HEAD", s.URL, nil))
	testkit.Equal(t, "in flight", b.InFlight(), 0)
}

func TestTruncatedBodyIsTheReadersErrorAndFreesThePermit(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		returned, b := make(chan struct{}), bulkhead.New(1)
		s := p.serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "100")
			stream(200, returned)(w, r)
		})
		resp := open(t, s.transport(chain(b, retryAtOnce())), get(t, s.URL))
		close(returned)
		_, err := io.ReadAll(resp.Body)
		testkit.Matches(t, err, io.ErrUnexpectedEOF)
		testkit.Equal(t, "in flight", b.InFlight(), 0)
		testkit.Equal(t, "requests", s.requests.Load(), 1)
	})
}

func TestTimeoutCoversReadingTheBody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		synctest.Test(t, func(t *testing.T) {
			resp := open(t, over(p.bubbled(t, stream(200, nil)), timeout.New(time.Second)), get(t, nowhere))
			_, err := io.ReadAll(resp.Body)
			testkit.Matches(t, err, timeout.ErrExceeded, context.DeadlineExceeded)
		})
	})
}

func TestReleaseAtHeadersLeavesTheBodyToTheCallersContext(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, want := range []error{nil, context.Canceled, context.DeadlineExceeded} {
			synctest.Test(t, func(t *testing.T) {
				more, b := make(chan struct{}), bulkhead.New(1)
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
				defer cancel()
				rt := over(p.bubbled(t, stream(200, more)), chain(timeout.New(time.Second), b), resiliencehttp.WithReleaseAtHeaders())
				resp := open(t, rt, get(t, nowhere).WithContext(ctx))
				testkit.Equal(t, "in flight", b.InFlight(), 0)
				time.Sleep(time.Hour)
				switch want {
				case nil:
					close(more)
				case context.Canceled:
					cancel()
				}
				_, err := io.ReadAll(resp.Body)
				testkit.Matches(t, err, want)
			})
		}
	})
}

func TestOneConnectionServesEveryAttempt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		// In a bubble, so that a busy machine cannot use up the time for draining.
		synctest.Test(t, func(t *testing.T) {
			page := strings.Repeat("x", 64<<10)
			handlers := newStub(answer(503, page), answer(503, page), answer(200, "ok"))
			base := p.bubbled(t, func(w http.ResponseWriter, r *http.Request) { handlers.next()(w, r) })
			dial, dials := base.DialContext, 0
			base.MaxConnsPerHost = 1
			base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				dials++
				return dial(ctx, network, addr)
			}
			rt := over(base, chain(retry.New(), timeout.New(time.Minute)))
			wantReply(t, rt, get(t, nowhere), 200, "ok")
			wantReply(t, rt, get(t, nowhere), 200, "ok")
			testkit.Equal(t, "dials", dials, 1)
			testkit.Equal(t, "requests", handlers.requests.Load(), 4)
		})
	})
}

func TestDrainingAStalledBodyIsBoundedInTime(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			resp := open(t, over(p.bubbled(t, stream(503, nil)), retryAtOnce()), get(t, nowhere))
			testkit.Equal(t, "status", resp.StatusCode, 503)
			testkit.Equal(t, "fake time", time.Since(start), 2*100*time.Millisecond)
		})
	})
}

func TestDrainingIsBoundedInBytes(t *testing.T) {
	for length, want := range map[int64]int64{-1: 64<<10 + 1, 1 << 20: 0} {
		synctest.Test(t, func(t *testing.T) {
			body := trackText(strings.Repeat("x", 1<<20))
			responses := []*http.Response{{StatusCode: 503, ContentLength: length, Body: body}, {StatusCode: 503}, {StatusCode: 200}}
			base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
				return responses[retry.Attempt(req.Context())-1], nil
			})
			wantReply(t, over(base, retryAtOnce()), get(t, nowhere), 200, "")
			testkit.Equal(t, "bytes read", body.read.Load(), want)
			testkit.Equal(t, "closes", body.closes.Load(), 1)
		})
	}
}

// shout upgrades the connection, and answers in capitals after a half-close.
func shout(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n")
	heard, _ := io.ReadAll(buffered)
	fmt.Fprint(conn, strings.ToUpper(string(heard)))
}

type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

func TestUpgradedConnectionWorksDirectlyAndThroughAProxy(t *testing.T) {
	backend, b := protocol(1).serve(t, shout), bulkhead.New(2)
	policy := resilience.Policy(chain(timeout.New(time.Hour), retry.New()))
	front := protocol(1).serve(t, reverseProxy(backend, backend.transport(policy)).ServeHTTP)
	for _, s := range []*server{backend, front} {
		req := get(t, s.URL)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"shout"}}
		conn := open(t, s.transport(chain(b, policy)), req).Body.(halfCloser)
		testkit.Equal(t, "in flight", b.InFlight(), 1)
		fmt.Fprint(conn, "hello")
		testkit.Matches(t, conn.CloseWrite(), nil)
		heard, _ := io.ReadAll(conn)
		testkit.Equal(t, "heard", string(heard), "HELLO")
		testkit.Equal(t, "in flight", b.InFlight(), 0)
	}
}

func TestCloseWriteSaysWhenTheConnectionHasNone(t *testing.T) {
	base := roundTripFunc(func(*http.Request) (*http.Response, error) {
		conn, _ := net.Pipe()
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: conn}, nil
	})
	testkit.Matches(t, open(t, over(base, chain()), get(t, nowhere)).Body.(halfCloser).CloseWrite(), http.ErrNotSupported)
}

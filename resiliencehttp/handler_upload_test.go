package resiliencehttp_test

import (
	"bufio"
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
	"github.com/resilience/resilience/timeout"
)

// postByHand declares a body of the given length to a real HTTP/1 server, and sends body.
func postByHand(t *testing.T, h http.HandlerFunc, length int, header, body string) net.Conn {
	conn, _ := protocol(1).bubbled(t, h).DialContext(t.Context(), "tcp", "")
	t.Cleanup(func() { conn.Close() })
	go fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: service.test\r\nContent-Length: %d\r\n%s\r\n%s", length, header, body)
	return conn
}

func readResponse(t *testing.T, conn net.Conn) unread {
	t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // the connection is closed instead
	if err != nil {
		t.Fatal(err)
	}
	return unread{resp}
}

// busyFor returns a bulkhead whose only permit is taken for d.
func busyFor(t *testing.T, d, maxWait time.Duration) *bulkhead.Bulkhead {
	permits := bulkhead.New(1, bulkhead.WithMaxWait(maxWait))
	go resilience.Do(t.Context(), func(context.Context) error { time.Sleep(d); return nil }, permits) //nolint:errcheck // it cannot fail
	synctest.Wait()
	return permits
}

func TestStalledUploadIsAnsweredOnTime(t *testing.T) {
	for name, tc := range map[string]struct {
		opt     timeout.Option
		queued  time.Duration
		handler http.HandlerFunc
		status  int
	}{
		"the handler is reading":        {timeout.WithAbandon(), 0, hang, 503},
		"it is reading after the queue": {timeout.WithAbandon(), 10 * time.Millisecond, hang, 503},
		"it does not read":              {nil, 0, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 503},
		"it never starts":               {nil, time.Minute, hang, 429},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				permits, start := busyFor(t, tc.queued, time.Hour), time.Now()
				conn := postByHand(t, protect(tc.handler, timeout.New(time.Second, tc.opt), permits), 100, "", "abc")
				resp := readResponse(t, conn)
				testkit.Equal(t, "status", resp.StatusCode, tc.status)
				testkit.Equal(t, "time taken", time.Since(start), time.Second)
				testkit.Equal(t, "closes the connection", resp.Close, true)
				time.Sleep(time.Hour)
				testkit.Equal(t, "permits held", permits.InFlight(), 0)
			})
		})
	}
}

func TestShedUploadKeepsItsConnection(t *testing.T) {
	for _, maxWait := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			resp := readResponse(t, postByHand(t, protect(echo, busyFor(t, time.Minute, maxWait)), 3, "", "abc"))
			testkit.Equal(t, "status", resp.StatusCode, 429)
			testkit.Equal(t, "closes the connection", resp.Close, false)
			time.Sleep(time.Hour)
		})
	}
}

func TestQueuedUploadWhoseClientLeavesDoesNotRun(t *testing.T) {
	for size, wantRun := range map[int]bool{8: false, 64 << 10: false, 64<<10 + 1: true} {
		synctest.Test(t, func(t *testing.T) {
			ran := false
			conn := postByHand(t, protect(func(http.ResponseWriter, *http.Request) { ran = true }, busyFor(t, time.Minute, time.Hour)), size, "", strings.Repeat("x", size))
			time.Sleep(time.Second)
			conn.Close()
			time.Sleep(time.Hour)
			synctest.Wait()
			testkit.Equal(t, fmt.Sprint("ran with ", size, " bytes"), ran, wantRun)
		})
	}
}

func TestQueuedUploadIsNotInvitedToContinue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := postByHand(t, protect(echo, busyFor(t, time.Minute, time.Second)), 8, "Expect: 100-continue\r\n", "")
		testkit.Equal(t, "the first response", readResponse(t, conn).StatusCode, 429)
		time.Sleep(time.Hour)
	})
}

func TestHandlerGetsTheWholeBodyThatWasReadInTheQueue(t *testing.T) {
	for _, early := range []int{0, 3, 8} {
		synctest.Test(t, func(t *testing.T) {
			const body = "12345678"
			conn := postByHand(t, protect(echo, busyFor(t, time.Second, time.Hour)), len(body), "", body[:early])
			time.Sleep(time.Minute)
			for _, c := range body[early:] {
				fmt.Fprintf(conn, "%c", c)
			}
			got, _ := io.ReadAll(readResponse(t, conn).Body)
			testkit.Equal(t, fmt.Sprint(early, " bytes came early"), string(got), body)
		})
	}
}

func TestHandlerLearnsThatABodyWasCutShortInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			time.Sleep(time.Minute)
			return next.Run(context.WithoutCancel(ctx))
		})
		read := make(chan string)
		conn := postByHand(t, protect(func(_ http.ResponseWriter, r *http.Request) {
			got, err := io.ReadAll(r.Body)
			read <- fmt.Sprintf("%s %v", got, err)
		}, queue), 8, "", "123")
		time.Sleep(time.Second)
		conn.Close()
		testkit.Equal(t, "read", <-read, "123 unexpected EOF")
	})
}

func TestQueuedRequestIsAnsweredBeforeItsUploadEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		header  string
		handler http.HandlerFunc
		status  int
	}{
		"a refusal": {"", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
			w.WriteHeader(http.StatusUnauthorized)
		}, 401},
		"a refusal that closes the body": {"Connection: close\r\n", func(w http.ResponseWriter, r *http.Request) {
			r.Body.Close()
			w.WriteHeader(http.StatusUnauthorized)
		}, 401},
		"a full-duplex echo": {"", func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			_, _ = io.CopyN(w, r.Body, 3)
			_ = control.Flush()
			_, _ = io.Copy(w, r.Body)
		}, 200},
		"a timeout": {"", hang, 503},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := protect(tc.handler, timeout.New(time.Minute, timeout.WithAbandon()), busyFor(t, time.Second, time.Hour))
				conn := postByHand(t, func(w http.ResponseWriter, r *http.Request) {
					if tc.status == 503 { // hide SetReadDeadline, as much middleware does
						w = struct{ http.ResponseWriter }{w}
					}
					h(w, r)
				}, 100, tc.header, "abc")
				testkit.Equal(t, "status", readResponse(t, conn).StatusCode, tc.status)
			})
		})
	}
}

func TestBodyThatMiddlewareWrappedIsReadOnlyByTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := http.MaxBytesHandler(protect(func(w http.ResponseWriter, r *http.Request) {
			testkit.Equal(t, "the header before the handler reads", w.Header(), http.Header{})
			if _, err := io.ReadAll(r.Body); err != nil {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			}
		}, busyFor(t, time.Second, time.Hour)), 10)
		resp := readResponse(t, postByHand(t, h.ServeHTTP, 100, "", strings.Repeat("x", 100)))
		testkit.Equal(t, "status", resp.StatusCode, 413)
		time.Sleep(time.Hour)
	})
}

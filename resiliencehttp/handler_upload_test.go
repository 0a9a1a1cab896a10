package resiliencehttp_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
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
	long := strings.Repeat("0123456789", 20_000)
	for name, tc := range map[string]struct {
		body io.Reader
		want string
	}{
		"whole":                   {strings.NewReader("12345678"), "12345678 <nil>"},
		"longer than it declares": {strings.NewReader(long), long + " <nil>"},
		"with an error just once": {iotest.TimeoutReader(strings.NewReader("123")), "123 timeout"},
	} {
		synctest.Test(t, func(t *testing.T) {
			body := track(tc.body)
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, nowhere, body)
			r.ContentLength = 8
			protect(func(w http.ResponseWriter, r *http.Request) {
				testkit.Equal(t, name+": read early", body.read.Load() > 0, true)
				defer r.Body.Close()
				got, err := io.ReadAll(r.Body)
				fmt.Fprintf(w, "%s %v", got, err)
			}, busyFor(t, time.Second, time.Hour))(w, r)
			testkit.Equal(t, name, w.Body.String(), tc.want)
			testkit.Equal(t, name+": closes", body.closes.Load(), 1)
		})
	}
}

package resiliencehttp_test

import (
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

// Each handler is served bare and then protected, and the client must not be
// able to tell which.
func TestProtectedHandlerAnswersAsABareOneDoes(t *testing.T) {
	big := strings.Repeat("0123456789", 20_000)
	handlers := map[string]http.HandlerFunc{
		"nothing":        func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Mine", "yes") },
		"a sniffed type": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"a header removed, and one set too late": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Del("Outer")
			w.WriteHeader(http.StatusTeapot)
			w.WriteHeader(http.StatusOK)
			w.Header().Set("Late", "yes")
		},
		"early hints": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			answer(201, "made")(w, r)
		},
		"trailers": func(w http.ResponseWriter, _ *http.Request) {
			h := w.Header()
			h.Set("Trailer", "one, two")
			w.(http.Flusher).Flush()
			h.Set("Two", "2")
			h.Set(http.TrailerPrefix+"Three", "3")
		},
		"a flushed failure": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
			w.(http.Flusher).Flush()
			fmt.Fprint(w, r.Context().Err())
		},
		"a small file": func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("small"))
		},
		"a large file": func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(big))
		},
		"a broken source": func(w http.ResponseWriter, _ *http.Request) {
			_, err := io.Copy(w, iotest.ErrReader(testkit.ErrBoom))
			fmt.Fprint(w, err)
		},
		"controls": func(w http.ResponseWriter, _ *http.Request) {
			c, later := http.NewResponseController(w), time.Now().Add(time.Hour)
			_, hijacker := w.(http.Hijacker)
			gone := w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			fmt.Fprint(w, hijacker, gone != nil, c.SetReadDeadline(later), c.SetWriteDeadline(later), c.EnableFullDuplex(), c.Flush())
		},
		"a default header suppressed": func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Content-Type"] = nil
			_, _ = io.WriteString(w, "<html>")
		},
		"a trailer set late": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"One", "1")
		},
		"a push": func(w http.ResponseWriter, _ *http.Request) {
			err := http.ErrNotSupported.Error()
			if p, ok := w.(http.Pusher); ok {
				err = p.Push("no path", nil).Error()
			}
			fmt.Fprint(w, err)
		},
		"hijacking": func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				fmt.Fprint(w, err)
				return
			}
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\nConnection: close\r\n\r\nby hand")
		},
		"an abort": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"an abort in a stream": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
	}
	type observed struct {
		Status          int
		Header, Trailer http.Header
		Body            string
		Broken, Aborted bool
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		observe := func(h http.HandlerFunc) (o observed) {
			synctest.Test(t, func(t *testing.T) {
				panics := make(chan any, 1)
				resp, err := p.bubbled(t, func(w http.ResponseWriter, r *http.Request) {
					defer func() {
						value := recover()
						if panics <- value; value != nil {
							panic(value)
						}
					}()
					w.Header().Set("Outer", "yes")
					h(w, r)
				}).RoundTrip(get(t, nowhere))
				if o.Broken = err != nil; err == nil {
					defer resp.Body.Close()
					body, err := io.ReadAll(resp.Body)
					o = observed{resp.StatusCode, resp.Header, resp.Trailer, string(body), err != nil, false}
				}
				o.Aborted = <-panics == http.ErrAbortHandler
			})
			return o
		}
		for name, h := range handlers {
			want := observe(h)
			testkit.Equal(t, name, observe(protect(h, timeout.New(time.Hour))), want)
			testkit.Equal(t, name+", if it may be abandoned", observe(protect(h, timeout.New(time.Hour, timeout.WithAbandon()))), want)
		}
	})
}

func TestLongLivedResponseIsNotASlowCall(t *testing.T) {
	for name, tc := range map[string]struct {
		begin func(http.ResponseWriter)
		want  circuit.State
	}{
		"flushed":     {func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, circuit.Closed},
		"a long body": {func(w http.ResponseWriter) { _, _ = w.Write(make([]byte, 100_000)) }, circuit.Closed},
		"hijacked": {func(w http.ResponseWriter) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			time.AfterFunc(time.Hour, func() { conn.Close() })
		}, circuit.Closed},
		"merely slow": {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "head") }, circuit.Open},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				permits := bulkhead.New(1)
				breaker := circuit.New(circuit.WithFailureRate(0.5), circuit.WithMinimumCalls(1), circuit.WithSlowCalls(time.Second, 0.5))
				base := protocol(1).bubbled(t, protect(func(w http.ResponseWriter, r *http.Request) {
					tc.begin(w)
					time.Sleep(time.Hour)
					testkit.Equal(t, "permits held", permits.InFlight(), 1)
				}, breaker, permits))
				if _, err := send(base, get(t, nowhere)); err != nil {
					t.Fatal(err)
				}
				synctest.Wait()
				testkit.Equal(t, "state", breaker.State(), tc.want)
				testkit.Equal(t, "permits held at the end", permits.InFlight(), 0)
			})
		})
	}
}

func TestStreamKeepsItsPermitAfterItsContextEnds(t *testing.T) {
	for _, opt := range []timeout.Option{nil, timeout.WithAbandon()} {
		synctest.Test(t, func(t *testing.T) {
			var started atomic.Int32
			h := protect(func(w http.ResponseWriter, _ *http.Request) {
				started.Add(1)
				w.(http.Flusher).Flush()
				time.Sleep(time.Hour)
			}, timeout.New(time.Second, opt), bulkhead.New(2))
			for range 40 {
				go recordResponse(t, h)
				time.Sleep(2 * time.Second)
			}
			testkit.Equal(t, "handlers running", started.Load(), 2)
			time.Sleep(time.Hour)
		})
	}
}

func TestFlushReachesTheClientAtOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		more := make(chan struct{})
		s := p.serve(t, protect(stream(200, more), timeout.New(time.Hour), bulkhead.New(1)))
		resp := open(t, s.base, get(t, s.URL))
		head := make([]byte, 4)
		_, _ = io.ReadFull(resp.Body, head)
		close(more)
		tail, _ := io.ReadAll(resp.Body)
		testkit.Equal(t, "body", string(head)+" "+string(tail), "head tail")
	})
}

func TestHandlersPanicIsAFailureAndKeepsItsValue(t *testing.T) {
	var seen testkit.Recorder
	w := httptest.NewRecorder()
	value, _ := testkit.Panic(func() {
		protect(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Request-Id", "7")
			panic("boom")
		}, &seen)(w, httptest.NewRequest(http.MethodGet, nowhere, nil))
	})
	testkit.Equal(t, "value", value, any("boom"))
	testkit.Equal(t, "header", w.Header().Get("Request-Id"), "7")
	testkit.Equal(t, "outcomes", seen.Outcomes(), []resilience.Outcome{resilience.Failure})
}

func TestResponseIsBrokenOffIfAnAbandonedHandlerPanicsInIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen testkit.Recorder
		value, _ := testkit.Panic(func() {
			recordResponse(t, protect(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "half")
				time.Sleep(time.Minute)
				panic("boom")
			}, seen.Around(timeout.New(time.Second, timeout.WithAbandon()))))
		})
		testkit.Equal(t, "aborted", value == http.ErrAbortHandler, true)
		synctest.Wait()
		testkit.Equal(t, "events", seen.Names(), []string{timeout.EventExceeded, resilience.EventLatePanic})
	})
}

func TestCopyOfTheRequestLosesNeitherPatternNorTemporaryFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int { entries, _ := os.ReadDir(dir); return len(entries) }
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, _ := form.CreateFormFile("file", "a.txt")
	_, _ = io.WriteString(part, "too large to keep in memory")
	form.Close()
	req := httptest.NewRequest(http.MethodPost, nowhere+"upload", &body)
	req.Header.Set("Content-Type", form.FormDataContentType())

	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) {
		_ = r.ParseMultipartForm(1)
		testkit.Equal(t, "files while it runs", files(), 1)
	})
	protect(mux.ServeHTTP)(httptest.NewRecorder(), req)
	testkit.Equal(t, "files afterwards", files(), 0)
	testkit.Equal(t, "pattern", req.Pattern, "POST /upload")
}

package resiliencehttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

// onHints has each 1xx response to req given to got.
func onHints(ctx context.Context, req *http.Request, got func(http.Header)) *http.Request {
	return req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { got(http.Header(h)); return nil },
	}))
}

func TestTimeoutAfterEarlyHintsHasNoneOfTheHandlersHeaders(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, opt := range []timeout.Option{nil, timeout.WithAbandon()} {
			synctest.Test(t, func(t *testing.T) {
				h := protect(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Cache-Control", "public")
					w.Header().Add("Vary", "Cookie")
					w.Header().Del("Outer")
					w.WriteHeader(http.StatusEarlyHints)
					if hang(w, r); opt != nil {
						time.Sleep(time.Minute)
					}
				}, timeout.New(time.Second, opt))
				base := p.bubbled(t, func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set("Vary", "Origin")
					w.Header().Set("Outer", "yes")
					h(w, r)
				})
				var hints http.Header
				start := time.Now()
				resp := open(t, base, onHints(t.Context(), get(t, nowhere), func(h http.Header) { hints = h }))
				testkit.Equal(t, "hints", hints, http.Header{"Cache-Control": {"public"}, "Vary": {"Origin", "Cookie"}})
				testkit.Equal(t, "status", resp.StatusCode, 503)
				testkit.Equal(t, "time taken", time.Since(start), time.Second)
				testkit.Equal(t, "header", [][]string{resp.Header["Cache-Control"], resp.Header["Vary"], resp.Header["Outer"]}, [][]string{nil, {"Origin"}, {"yes"}})
				time.Sleep(time.Hour)
			})
		}
	})
}

// The race detector finds a fault here at once. Without it, the runtime may.
func TestEarlyHintsDoNotRaceWithAClientThatCancels(t *testing.T) {
	ended := make(chan int)
	s := protocol(2).serve(t, protect(func(w http.ResponseWriter, _ *http.Request) {
		sent := 0
		defer func() { ended <- sent }()
		for ; sent < 20; sent++ {
			w.Header().Set("Link", "</"+strconv.Itoa(sent)+".css>")
			w.WriteHeader(http.StatusEarlyHints)
		}
	}))
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		_, _ = send(s.base, onHints(ctx, get(t, s.URL), func(http.Header) { cancel() }))
		testkit.Equal(t, "hints written", <-ended, 20)
	}
}

func TestHeadersThatMiddlewareAddsWhileTheHandlerRunsAreKept(t *testing.T) {
	for name, tc := range map[string]struct {
		then http.HandlerFunc
		want []string
	}{
		"it answers":   {answer(200, "done"), []string{"before=1", "handler=1", "session=1"}},
		"it is silent": {func(http.ResponseWriter, *http.Request) {}, []string{"before=1", "handler=1", "session=1"}},
		"it hints first": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusOK)
		}, []string{"before=1", "handler=1", "session=1"}},
		"it times out": {hang, []string{"before=1", "session=1"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			resp := open(t, protocol(1).bubbled(t, func(outer http.ResponseWriter, r *http.Request) {
				outer.Header().Add("Set-Cookie", "before=1")
				protect(func(w http.ResponseWriter, r *http.Request) {
					w.Header().Add("Set-Cookie", "handler=1")
					outer.Header().Add("Set-Cookie", "session=1")
					outer.Header().Set("Session", "renewed")
					tc.then(w, r)
				}, timeout.New(time.Second))(outer, r)
			}), get(t, nowhere))
			testkit.Equal(t, name, resp.Header["Set-Cookie"], tc.want)
			testkit.Equal(t, name, resp.Header.Get("Session"), "renewed")
		})
	}
}

func TestHandlersHeaderReplacesMiddlewaresUnlessItIsCumulative(t *testing.T) {
	for name, tc := range map[string]struct {
		then        http.HandlerFunc
		cache, vary []string
	}{
		"it answers": {answer(200, "done"), []string{"no-store"}, []string{"Accept", "Cookie"}},
		"it hints and times out": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			hang(w, r)
		}, []string{"public"}, []string{"Cookie"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			resp := open(t, protocol(1).bubbled(t, func(outer http.ResponseWriter, r *http.Request) {
				protect(func(w http.ResponseWriter, r *http.Request) {
					outer.Header().Set("Cache-Control", "public")
					outer.Header().Add("Vary", "Cookie")
					w.Header().Set("Cache-Control", "no-store")
					w.Header().Add("Vary", "Accept")
					tc.then(w, r)
				}, timeout.New(time.Second))(outer, r)
			}), get(t, nowhere))
			testkit.Equal(t, name, resp.Header["Cache-Control"], tc.cache)
			testkit.Equal(t, name, resp.Header["Vary"], tc.vary)
		})
	}
}

func TestTrailerThatIsSetTwiceHasOneValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp := open(t, protocol(1).bubbled(t, protect(func(w http.ResponseWriter, _ *http.Request) {
			kept := w.Header()
			kept.Set("Trailer", "Sum")
			_, _ = io.WriteString(w, "body")
			w.Header().Set("Sum", "first")
			kept.Set("Sum", "second")
		})), get(t, nowhere))
		_, _ = io.Copy(io.Discard, resp.Body)
		testkit.Equal(t, "trailer", resp.Trailer["Sum"], []string{"second"})
	})
}

func TestOnlyAnEmptyOKAfterTheTimeoutBecomesA503(t *testing.T) {
	timedOut := reply{503, "Service Unavailable\n"}
	for name, tc := range map[string]struct {
		early, late int
		then        func(http.ResponseWriter)
		want        reply
	}{
		"an empty 200":       {0, 200, nil, timedOut},
		"an empty write":     {0, 200, func(w http.ResponseWriter) { _, _ = w.Write(nil) }, timedOut},
		"with a body":        {0, 200, func(w http.ResponseWriter) { _, _ = io.WriteString(w, "late") }, reply{200, "late"}},
		"flushed":            {0, 200, func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, reply{200, ""}},
		"a second status":    {0, 200, func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway); _, _ = io.WriteString(w, "late") }, reply{200, "late"}},
		"another status":     {0, 204, nil, reply{204, ""}},
		"before the timeout": {200, 200, nil, reply{200, ""}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				wantReply(t, protocol(1).bubbled(t, protect(func(w http.ResponseWriter, r *http.Request) {
					if tc.early != 0 {
						w.WriteHeader(tc.early)
					}
					hang(w, r)
					if w.WriteHeader(tc.late); tc.then != nil {
						tc.then(w)
					}
				}, timeout.New(time.Second))), get(t, nowhere), tc.want.Code, tc.want.Body)
			})
		})
	}
}

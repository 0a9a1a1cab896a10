package resiliencehttp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

var (
	errOwnRejection = errors.New("over the tenant's limit")
	errRefused      = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	unknownOutcomes = resiliencehttp.WithUnknownOutcomes()
)

func post(t testing.TB, url string) *http.Request {
	return request(t, http.MethodPost, url, strings.NewReader("pay"))
}

// rejections returns the errors of calls that never ran.
func rejections(t *testing.T) map[error]error {
	return map[error]error{
		circuit.ErrOpen:  resilience.Do(t.Context(), testkit.Succeed, openBreaker()),
		bulkhead.ErrFull: resilience.Reject(bulkhead.ErrFull).Err,
		errOwnRejection:  resilience.Reject(errOwnRejection).Err,
	}
}

func wantNoRejection(t *testing.T, err error) {
	t.Helper()
	testkit.MatchesNone(t, err, circuit.ErrOpen, bulkhead.ErrFull, resilience.ErrShed, errOwnRejection)
	if _, ok := errors.AsType[*circuit.OpenError](err); ok {
		t.Errorf("%q holds an OpenError", err)
	}
}

func TestRejectedRedirectOfAWriteMatchesNoRejection(t *testing.T) {
	for target, rejection := range rejections(t) {
		for _, tt := range []struct {
			method           string
			codes            []int
			matches, unknown bool
		}{
			{"POST", []int{303}, false, true},
			{"POST", []int{302, 302}, false, true},
			{"POST", []int{307, 303}, false, true},
			{"POST", []int{307}, false, false},
			{"PUT", []int{303}, true, false},
			{"GET", []int{302}, true, false},
		} {
			for _, opt := range (options{nil, unknownOutcomes}) {
				var hops []http.HandlerFunc
				for _, code := range tt.codes {
					hops = append(hops, answer(code, "", "Location", nowhere))
				}
				base := newStub(hops...)
				rt := over(base, chain(), opt, resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy {
					if int(base.requests.Load()) == len(hops) {
						return rejectWith(rejection)
					}
					return nil
				}))
				_, err := (&http.Client{Transport: rt}).Do(request(t, tt.method, nowhere, strings.NewReader("pay"))) //nolint:bodyclose // it fails
				wantMessage(t, err, rejection.Error())
				if tt.matches {
					testkit.Matches(t, err, target)
				} else {
					wantNoRejection(t, err)
				}
				testkit.Equal(t, "unknown", errors.Is(err, resilience.ErrOutcomeUnknown), tt.unknown && opt != nil)
				testkit.Equal(t, "verdict", resilience.VerdictOf(err), inconclusive)
			}
		}
	}
}

func TestSiblingsErrorIsNotTakenForOurs(t *testing.T) {
	causes := rejections(t)
	causes[resilience.ErrThrottled] = &resiliencehttp.StatusError{StatusCode: http.StatusTooManyRequests}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for target, cause := range causes {
			synctest.Test(t, func(t *testing.T) {
				for _, handler := range []http.HandlerFunc{hang, stream(200, nil)} {
					ctx, cancel := context.WithCancelCause(t.Context()) // as errgroup does
					time.AfterFunc(time.Second, func() { cancel(cause) })
					err := wantError(t, over(p.bubbled(t, handler), chain()), post(t, nowhere).WithContext(ctx), context.Canceled)
					testkit.MatchesNone(t, err, target)
					wantNoRejection(t, err)
				}
			})
		}
	})
}

func TestContextsCauseIsNoProofThatNothingWasSent(t *testing.T) {
	for _, cause := range []error{errRefused, errors.New("unsupported protocol scheme"), errors.New("http: server closed idle connection")} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Second, func() { cancel(cause) })
			rt := over(protocol(1).bubbled(t, hang), chain(), unknownOutcomes)
			_ = wantError(t, rt, post(t, nowhere).WithContext(ctx), cause, resilience.ErrOutcomeUnknown)
		})
	}
}

func TestRejectionFromElsewhereDoesNotSpeakForAWriteThatWasSent(t *testing.T) {
	rejection := rejections(t)[circuit.ErrOpen]
	second := fallback.New(func(context.Context, error) (*http.Response, error) { return nil, rejection })

	err := wantError(t, over(newStub(answer(503, "")), second), post(t, nowhere))
	wantNoRejection(t, err)
	status, _ := errors.AsType[*resiliencehttp.StatusError](err)
	testkit.Equal(t, "status", status.StatusCode, 503)

	synctest.Test(t, func(t *testing.T) {
		err := wantError(t, over(newStub(hang), chain(second, timeout.New(time.Second))), post(t, nowhere), timeout.ErrExceeded)
		wantNoRejection(t, err)
		testkit.Equal(t, "IsTimeout", os.IsTimeout(err), true)
	})

	s := protocol(1).serve(t, hang)
	relayed := io.MultiReader(strings.NewReader("start"), iotest.ErrReader(rejection))
	wantNoRejection(t, wantError(t, s.transport(chain()), request(t, "POST", s.URL, relayed)))
}

func TestRejectionOfAWriteThatWasNotSentStillMatches(t *testing.T) {
	for _, rt := range []http.RoundTripper{
		over(newStub(echo), openBreaker(), unknownOutcomes),
		over(over(newStub(echo), openBreaker()), chain(), unknownOutcomes),
	} {
		testkit.MatchesNone(t, wantError(t, rt, post(t, nowhere), circuit.ErrOpen), resilience.ErrOutcomeUnknown)
	}
}

func TestWriteThatTimesOutIsRepeatedByNothingAroundIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for want, opt := range map[int32]resiliencehttp.Option{4: nil, 1: unknownOutcomes} {
			synctest.Test(t, func(t *testing.T) {
				var charges atomic.Int32
				base := p.bubbled(t, func(w http.ResponseWriter, r *http.Request) { charges.Add(1); hang(w, r) })
				client := &http.Client{Transport: over(base, timeout.New(time.Second), opt)}
				charge := func(ctx context.Context) error {
					_, err := client.Do(post(t, nowhere).WithContext(ctx)) //nolint:bodyclose // it fails
					return err
				}
				second := fallback.Do(func(ctx context.Context, _ error) error { return charge(ctx) })
				err := resilience.Do(t.Context(), charge, second, retryAtOnce())
				testkit.Matches(t, err, timeout.ErrExceeded)
				testkit.Equal(t, "IsTimeout", os.IsTimeout(err), true)
				testkit.Equal(t, "unknown", errors.Is(err, resilience.ErrOutcomeUnknown), opt != nil)
				testkit.Equal(t, "charges", charges.Load(), want)
			})
		}
	})
}

func TestOnlyAWriteThatMayHaveBeenSentIsUnknown(t *testing.T) {
	s := protocol(1).serve(t, reset)
	failWith := func(err error) http.RoundTripper {
		return roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, err })
	}
	changed := func(change func(*http.Request)) *http.Request {
		req := post(t, s.URL)
		change(req)
		return req
	}
	for name, tt := range map[string]struct {
		base    http.RoundTripper
		policy  resilience.Policy
		req     *http.Request
		unknown bool
	}{
		"reset":                  {s.base, nil, post(t, s.URL), true},
		"GET declared a write":   {s.base, resilience.NotIdempotent(), get(t, s.URL), true},
		"base without a trace":   {failWith(io.EOF), nil, post(t, nowhere), true},
		"body beyond its length": {s.base, nil, changed(func(r *http.Request) { r.ContentLength = 2 }), true},
		"GET":                    {s.base, nil, get(t, s.URL), false},
		"PUT of a stream":        {s.base, nil, request(t, "PUT", s.URL, trackText("pay")), false},
		"with a key":             {s.base, nil, changed(func(r *http.Request) { r.Header.Set("Idempotency-Key", "k") }), false},
		"refused":                {failWith(errRefused), nil, post(t, nowhere), false},
		"bad header":             {s.base, nil, changed(func(r *http.Request) { r.Header.Set("a b", "") }), false},
		"bad query":              {s.base, nil, changed(func(r *http.Request) { r.URL.RawQuery = "\n" }), false},
		"untrusted":              {s.base, nil, post(t, serveTLS(t, nil).URL), false},
	} {
		if tt.policy == nil {
			tt.policy = chain()
		}
		err := wantError(t, over(tt.base, tt.policy, unknownOutcomes), tt.req)
		testkit.Equal(t, name+": "+err.Error(), errors.Is(err, resilience.ErrOutcomeUnknown), tt.unknown)
	}
	wantReply(t, over(newStub(answer(504, "")), chain(), unknownOutcomes), post(t, nowhere), 504, "")
}

func TestWriteThatGotNoConnectionIsRetried(t *testing.T) {
	// A server that accepts, and then says nothing.
	mute := func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go io.Copy(io.Discard, far) //nolint:errcheck // it ends when near is closed
		return near, nil
	}
	// A proxy that cannot reach the server.
	proxy := func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go io.Copy(io.Discard, far)                                //nolint:errcheck // as above
		go io.WriteString(far, "HTTP/1.1 502 Bad Gateway\r\n\r\n") //nolint:errcheck // the test sees the result
		return near, nil
	}
	proxyURL, _ := url.Parse("http://proxy.test")
	for name, newBase := range map[string]func() *http.Transport{
		"the handshake times out": func() *http.Transport { return &http.Transport{DialContext: mute, TLSHandshakeTimeout: time.Second} },
		"the attempt times out":   func() *http.Transport { return &http.Transport{DialContext: mute} },
		"the proxy says no":       func() *http.Transport { return &http.Transport{DialContext: proxy, Proxy: http.ProxyURL(proxyURL)} },
		"a dialer's own error": func() *http.Transport {
			return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, testkit.ErrBoom }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base, rec := newBase(), new(testkit.Recorder)
				defer base.CloseIdleConnections()
				rt := over(base, chain(retryAtOnce(), rec, timeout.New(time.Minute)), unknownOutcomes)
				testkit.MatchesNone(t, wantError(t, rt, post(t, "https://service.test/")), resilience.ErrOutcomeUnknown)
				testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{retriedFailure, retriedFailure, retriedFailure})
			})
		})
	}
}

func TestFailedDialIsNoProofIfAnEarlierConnectionCarriedTheRequest(t *testing.T) {
	s, rec := protocol(1).serve(t, answer(200, ""), reset), new(testkit.Recorder)
	wantReply(t, s.base, get(t, s.URL), 200, "")
	s.failFirstDial(errRefused) // for net/http's own resend
	req := get(t, s.URL).WithContext(resiliencehttp.NotIdempotent(t.Context()))
	_ = wantError(t, s.transport(chain(retryAtOnce(), rec)), req, syscall.ECONNREFUSED)
	testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{finalFailure})
}

func TestGarbageAfterTheHandshakeIsNoProofThatNothingWasSent(t *testing.T) {
	s := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn.(*tls.Conn).NetConn(), "HTTP/1.1 200 OK\r\n\r\n")
	}))
	defer s.Close()
	_ = wantError(t, over(s.Client().Transport, chain(), unknownOutcomes), post(t, s.URL), resilience.ErrOutcomeUnknown)
}

func TestRefusalOfABasesLaterRequestIsNoProofThatNothingWasSent(t *testing.T) {
	s := protocol(1).serve(t, answer(303, "", "Location", "app://paid"))
	followsRedirects := roundTripFunc(s.Client().Do)
	_ = wantError(t, over(followsRedirects, chain(), unknownOutcomes), post(t, s.URL), resilience.ErrOutcomeUnknown)
}

func TestWriteCutOffByTheClientsTimeoutIsUnknown(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, first := range []http.HandlerFunc{hang, answer(303, "", "Location", nowhere)} {
			synctest.Test(t, func(t *testing.T) {
				handlers := newStub(first, hang)
				base := p.bubbled(t, func(w http.ResponseWriter, r *http.Request) { handlers.next()(w, r) })
				client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBase(base))
				client.Timeout = 5 * time.Second
				start := time.Now()
				_, err := client.Do(post(t, nowhere)) //nolint:bodyclose // it fails
				testkit.Matches(t, err, resilience.ErrOutcomeUnknown, context.DeadlineExceeded)
				testkit.Equal(t, "IsTimeout", os.IsTimeout(err), true)
				testkit.Equal(t, "took", time.Since(start), 4900*time.Millisecond)
			})
		}
	})
}

func TestAnswerToAWriteCanBeReadUnderTheClientsTimeout(t *testing.T) {
	for _, opt := range (options{nil, resiliencehttp.WithReleaseAtHeaders()}) {
		synctest.Test(t, func(t *testing.T) {
			more := make(chan struct{})
			rt := over(protocol(1).bubbled(t, stream(200, more)), chain(), unknownOutcomes, opt)
			client := &http.Client{Transport: rt, Timeout: 5 * time.Second}
			time.AfterFunc(time.Second, func() { close(more) })
			wantReply(t, roundTripFunc(client.Do), post(t, nowhere), 200, "headtail")
		})
	}
}

func TestWriteDeclaredByAPolicyChosenAtRunTimeIsSentOnce(t *testing.T) {
	write := func(string) resilience.Policy { return chain(retryAtOnce(), resilience.NotIdempotent()) }
	for name, tt := range map[string]struct {
		policy resilience.Policy
		opt    resiliencehttp.Option
	}{
		"by host":    {nil, resiliencehttp.WithPerHost(write)},
		"by request": {chain(), resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return write("") })},
		"by key":     {keyed.New(write).For("tenant"), nil},
	} {
		s := protocol(1).serve(t, reset)
		s.failFirstDial(testkit.ErrBoom) // only the trace shows that this sent nothing
		rt := s.transport(tt.policy, tt.opt, unknownOutcomes)
		err := resilience.Do(t.Context(), func(ctx context.Context) error {
			_, err := send(rt, request(t, "PUT", s.URL, strings.NewReader("pay")).WithContext(ctx))
			return err
		}, retryAtOnce())
		testkit.Matches(t, err, resilience.ErrOutcomeUnknown)
		testkit.Equal(t, name, s.requests.Load(), 1)
	}
}

func TestWriteDeclaredByAPolicyIsUnknownHoweverItsAnswerIsLost(t *testing.T) {
	abort := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for name, tt := range map[string]struct {
		streamed      bool
		clientTimeout time.Duration
		put           http.HandlerFunc
	}{
		"a body with no GetBody": {true, 0, abort},
		"the client's timeout":   {false, time.Second, hang},
		"both":                   {true, time.Second, hang},
		"after a redirect":       {false, 0, answer(303, "", "Location", "http://other.test/")},
	} {
		for _, declared := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				var puts atomic.Int32
				base := protocol(1).bubbled(t, func(w http.ResponseWriter, r *http.Request) {
					if _, _ = io.Copy(io.Discard, r.Body); r.Method != http.MethodPut {
						abort(w, r)
					}
					puts.Add(1)
					tt.put(w, r)
				})
				client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBase(base), resiliencehttp.WithPerHost(func(host string) resilience.Policy {
					if declared && strings.Contains(host, "service.test") {
						return resilience.NotIdempotent()
					}
					return chain()
				}))
				client.Timeout = tt.clientTimeout
				err := resilience.Do(t.Context(), func(ctx context.Context) error {
					var body io.Reader = strings.NewReader("pay")
					if tt.streamed {
						body = track(body)
					}
					_, err := client.Do(request(t, "PUT", nowhere, body).WithContext(ctx)) //nolint:bodyclose // it fails
					return err
				}, retryAtOnce())
				testkit.Equal(t, name+": unknown", errors.Is(err, resilience.ErrOutcomeUnknown), declared)
				testkit.Equal(t, name+": sent once", puts.Load() == 1, declared)
			})
		}
	}
}

func TestDeclaredWriteCutOffByTheClientIsAFailureUnlessItHadTooLittleTime(t *testing.T) {
	for limit, want := range map[time.Duration]resilience.Outcome{time.Second: resilience.Failure, 100 * time.Millisecond: resilience.Inconclusive} {
		synctest.Test(t, func(t *testing.T) {
			rec := new(testkit.Recorder)
			client := &http.Client{Timeout: limit, Transport: over(newStub(hang), chain(rec, resilience.NotIdempotent()), unknownOutcomes)}
			_ = wantError(t, roundTripFunc(client.Do), get(t, nowhere), resilience.ErrOutcomeUnknown)
			testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{{Outcome: want}})
		})
	}
}

func TestDialersOwnErrorComesBackUntouchedFromAWrite(t *testing.T) {
	s := protocol(1).serve(t, echo)
	s.failFirstDial(testkit.ErrBoom)
	_, err := send(s.transport(chain()), post(t, s.URL))
	testkit.Equal(t, "the same error", err == testkit.ErrBoom, true)
}

package resiliencehttp_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

var streaming = resiliencehttp.WithStreaming()

// tick sends n bytes, one a second.
func tick(n int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for range n {
			_, _ = io.WriteString(w, ".")
			w.(http.Flusher).Flush()
			select {
			case <-time.After(time.Second):
			case <-r.Context().Done():
				return
			}
		}
	}
}

// headersThen sends a 200 with no body so far, and goes on with then.
func headersThen(then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.(http.Flusher).Flush()
		then(w, r)
	}
}

func abort(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func (s *stub) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.next()(w, r) }

func TestStreamOutlivesTheTimeoutWhileItKeepsArriving(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		synctest.Test(t, func(t *testing.T) {
			rt := over(p.bubbled(t, tick(600)), standard.New("ticks", 5*time.Second), streaming)
			wantReply(t, rt, get(t, nowhere), 200, strings.Repeat(".", 600))
		})
	})
}

func TestTimeoutThatCutsAnArrivingBodySuggestsStreaming(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, tt := range map[string]struct {
			handler       http.HandlerFunc
			opt           resiliencehttp.Option
			own, enclosed time.Duration
			suggests      bool
		}{
			"arriving":                 {tick(60), nil, 5500 * time.Millisecond, time.Hour, true},
			"never started":            {headersThen(hang), nil, 5 * time.Second, time.Hour, false},
			"already a stream":         {stream(200, nil), streaming, 5 * time.Second, time.Hour, false},
			"an enclosing call's time": {tick(60), nil, time.Hour, 5500 * time.Millisecond, false},
		} {
			synctest.Test(t, func(t *testing.T) {
				rt := over(p.bubbled(t, tt.handler), timeout.New(tt.own), tt.opt)
				_ = resilience.Do(t.Context(), func(ctx context.Context) error {
					err := wantError(t, rt, get(t, nowhere).WithContext(ctx), timeout.ErrExceeded, context.DeadlineExceeded)
					testkit.Equal(t, name+": "+err.Error(), strings.Contains(err.Error(), "WithStreaming"), tt.suggests)
					return nil
				}, timeout.New(tt.enclosed))
			})
		}
	})
}

func TestBodyThatBreaksBeforeItsFirstByteIsRetriedOnlyIfIdempotent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := p.serve(t, headersThen(abort), answer(200, "ok"), headersThen(abort))
		rt := s.transport(retryAtOnce(), streaming, unknownOutcomes)
		wantReply(t, rt, get(t, s.URL), 200, "ok")
		wantMessage(t, wantError(t, rt, post(t, s.URL), resilience.ErrOutcomeUnknown), "reading the body of a 200 response")
		testkit.Equal(t, "requests", s.requests.Load(), 3)
	})
}

func TestBodyThatNeverStartsIsRetriedOrHedged(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, policy := range []func() resilience.Policy{
			func() resilience.Policy { return chain(retryAtOnce(), timeout.New(2*time.Second)) },
			func() resilience.Policy { return hedge.New(2 * time.Second) },
		} {
			synctest.Test(t, func(t *testing.T) {
				handlers, b, start := newStub(headersThen(hang), tick(10)), bulkhead.New(2), time.Now()
				rt := over(p.bubbled(t, handlers.ServeHTTP), chain(policy(), b), streaming)
				wantReply(t, rt, get(t, nowhere), 200, "..........")
				testkit.Equal(t, "took", time.Since(start), 12*time.Second)
				testkit.Equal(t, "in flight", b.InFlight(), 0)
			})
		}
	})
}

func TestStreamCutInMidBodyIsOneFailureAndIsNotRepeated(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		started := make(chan struct{})
		s := p.serve(t, func(w http.ResponseWriter, r *http.Request) { stream(200, started)(w, r); abort(w, r) })
		breaker, b := circuit.New(circuit.WithFailureThreshold(2)), bulkhead.New(1)
		rt := s.transport(chain(breaker, b, retryAtOnce()), streaming)
		for _, want := range []circuit.State{circuit.Closed, circuit.Open} {
			resp := open(t, rt, get(t, s.URL))
			started <- struct{}{}
			body, err := io.ReadAll(resp.Body)
			testkit.Equal(t, "broke after its start", err != nil && strings.HasPrefix(string(body), "head"), true)
			testkit.Equal(t, "state", breaker.State(), want)
			testkit.Equal(t, "in flight", b.InFlight(), 0)
		}
		testkit.Equal(t, "requests", s.requests.Load(), 2)
	})
}

func TestSilenceEndsAStreamButASlowReaderDoesNot(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		synctest.Test(t, func(t *testing.T) {
			breaker := circuit.New(circuit.WithFailureThreshold(1))
			rt := over(p.bubbled(t, stream(200, nil)), chain(timeout.New(time.Second, timeout.WithIdle(time.Minute)), breaker), streaming)
			resp := open(t, rt, get(t, nowhere))
			for _, size := range []int{1, 3} {
				time.Sleep(time.Hour)
				_, err := io.ReadFull(resp.Body, make([]byte, size))
				testkit.Matches(t, err, nil)
			}
			start := time.Now()
			_, err := io.ReadAll(resp.Body)
			testkit.Matches(t, err, timeout.ErrExceeded, context.DeadlineExceeded)
			testkit.Equal(t, "message", err.Error(), "timeout: exceeded 1m0s of silence")
			testkit.Equal(t, "silence", time.Since(start), time.Minute)
			testkit.Equal(t, "state", breaker.State(), circuit.Open)
		})
	})
}

func TestSilenceEndsAStreamOnARealConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		left := make(chan struct{})
		s := p.serve(t, func(w http.ResponseWriter, r *http.Request) { stream(200, nil)(w, r); close(left) })
		_ = wantError(t, s.transport(timeout.New(time.Hour, timeout.WithIdle(10*time.Millisecond)), streaming), get(t, s.URL), timeout.ErrExceeded)
		<-left
	})
}

func TestReaderWhoStopsFreesThePermitAndBlamesNobody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, stop := range map[string]func(body io.Closer, cancel func()){
			"closes":  func(body io.Closer, _ func()) { body.Close() },
			"cancels": func(_ io.Closer, cancel func()) { cancel() },
		} {
			for _, reading := range []bool{false, true} {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					breaker, b := circuit.New(circuit.WithFailureThreshold(1)), bulkhead.New(1)
					rt := over(p.bubbled(t, stream(200, nil)), chain(timeout.New(time.Second), breaker, b), streaming)
					resp := open(t, rt, get(t, nowhere).WithContext(ctx))
					time.Sleep(time.Hour)
					if reading {
						go io.Copy(io.Discard, resp.Body) //nolint:errcheck // stop interrupts it
					}
					synctest.Wait()
					testkit.Equal(t, "in flight before it "+name, b.InFlight(), 1)
					stop(resp.Body, cancel)
					synctest.Wait()
					testkit.Equal(t, "in flight after it "+name, b.InFlight(), 0)
					testkit.Equal(t, "state after it "+name, breaker.State(), circuit.Closed)
				})
			}
		}
	})
}

func TestResponsesThatAreNoStreamsStillWorkUnderStreaming(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, tt := range []struct {
			handler http.HandlerFunc
			opt     resiliencehttp.Option
			want    reply
		}{
			{answer(204, ""), nil, reply{204, ""}},
			{answer(200, ""), nil, reply{200, ""}},
			{headersThen(func(http.ResponseWriter, *http.Request) {}), nil, reply{200, ""}},
			{answer(404, "no"), nil, reply{404, "no"}},
			{answer(429, "later"), nil, reply{429, "later"}},
			{answer(500, ""), nil, reply{200, "cached"}},
			{answer(200, "whole"), resiliencehttp.WithWholeBodies(5), reply{200, "whole"}},
			{answer(200, "too long"), resiliencehttp.WithWholeBodies(5), reply{200, "too long"}},
		} {
			synctest.Test(t, func(t *testing.T) {
				b := bulkhead.New(1)
				policy := chain(timeout.New(time.Minute), b, retryAtOnce())
				if tt.want.Body == "cached" {
					policy = chain(b, fallback.Value(&http.Response{StatusCode: http.StatusOK, Body: trackText("cached")}))
				}
				wantReply(t, over(p.bubbled(t, tt.handler), policy, streaming, tt.opt), get(t, nowhere), tt.want.Code, tt.want.Body)
				testkit.Equal(t, "in flight", b.InFlight(), 0)
			})
		}
	})
}

func TestBodyOfAnErrorStatusIsBoundedUnlessReleasedAtHeaders(t *testing.T) {
	for opt, want := range map[*resiliencehttp.Option]error{&streaming: timeout.ErrExceeded, new(resiliencehttp.WithReleaseAtHeaders()): nil} {
		synctest.Test(t, func(t *testing.T) {
			more := make(chan struct{})
			time.AfterFunc(time.Minute, func() { close(more) })
			_, err := send(over(protocol(2).bubbled(t, stream(503, more)), timeout.New(time.Second), *opt), get(t, nowhere))
			testkit.Matches(t, err, want)
		})
	}
}

func TestUpgradedConnectionMayBeSilentUnderStreaming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker, b := circuit.New(circuit.WithFailureThreshold(1)), bulkhead.New(1)
		req := get(t, nowhere)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"shout"}}
		conn := open(t, over(protocol(1).bubbled(t, shout), chain(timeout.New(time.Second), breaker, b), streaming), req).Body.(halfCloser)
		go io.Copy(io.Discard, conn) //nolint:errcheck // Close interrupts it
		time.Sleep(time.Hour)
		testkit.Equal(t, "in flight", b.InFlight(), 1)
		conn.Close()
		testkit.Equal(t, "in flight", b.InFlight(), 0)
		testkit.Equal(t, "state", breaker.State(), circuit.Closed)
	})
}

func TestUploadAfterAnEarlyAnswerIsBoundedUnderStreaming(t *testing.T) {
	for pause, want := range map[time.Duration]error{time.Second: nil, time.Hour: timeout.ErrExceeded} {
		synctest.Test(t, func(t *testing.T) {
			read := make(chan int64, 1)
			rt := over(protocol(2).bubbled(t, acceptEarly(204, pause, read)), timeout.New(time.Minute), streaming)
			_, err := send(rt, request(t, "PUT", nowhere, bytes.NewReader(make([]byte, 4<<20))))
			testkit.Matches(t, err, want)
			testkit.Equal(t, "arrived whole", <-read == 4<<20, want == nil)
		})
	}
}

func TestStreamingAndReleasingAtHeadersExcludeEachOther(t *testing.T) {
	err := over(newStub(echo), chain(), streaming, resiliencehttp.WithReleaseAtHeaders()).Err()
	wantMessage(t, err, "resiliencehttp: WithStreaming(): must be given without WithReleaseAtHeaders")
}

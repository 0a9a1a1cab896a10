package resiliencehttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

const timeLeft = "Time-Left-Ms"

func withDeadlines(h http.HandlerFunc, policies ...resilience.Policy) http.HandlerFunc {
	return resiliencehttp.NewHandler(h, chain(policies...), resiliencehttp.WithDeadlineFromHeader(timeLeft)).ServeHTTP
}

func visitWithin(ctx context.Context, h http.Handler, ms string) int {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, nowhere, nil)
	r.Header.Set(timeLeft, ms)
	h.ServeHTTP(w, r)
	return w.Code
}

func TestDeadlineHeaderCanOnlyShortenTheTime(t *testing.T) {
	const limit = 5 * time.Second
	for ms, want := range map[string]time.Duration{
		"1500": 1500 * time.Millisecond, "1": time.Millisecond, "0": 0, "60000": limit,
		"": limit, "soon": limit, "-1": limit, "1.5": limit, "1s": limit, "1, 2": limit, "9223372036855": limit,
	} {
		for _, byPolicy := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				ctx, policy := t.Context(), chain(timeout.New(limit))
				if !byPolicy {
					limited, cancel := context.WithTimeout(ctx, limit)
					defer cancel()
					ctx, policy = limited, chain()
				}
				var had time.Duration
				status := visitWithin(ctx, withDeadlines(func(w http.ResponseWriter, r *http.Request) {
					start := time.Now()
					hang(w, r)
					had = time.Since(start)
				}, policy), ms)
				testkit.Equal(t, "time with "+strconv.Quote(ms), had, want)
				testkit.Equal(t, "status with "+strconv.Quote(ms), status, 503)
			})
		}
	}
}

func TestDeadlineHeaderNeedsAName(t *testing.T) {
	h := resiliencehttp.NewHandler(answer(200, ""), chain(), resiliencehttp.WithDeadlineFromHeader(""))
	wantMessage(t, h.(interface{ Err() error }).Err(), `WithDeadlineFromHeader(""): must be a header's name`)
}

func TestClientThatHangsUpAtItsDeadlineHasTimedOut(t *testing.T) {
	for leaves, want := range map[time.Duration]string{
		500 * time.Millisecond: "500ms context canceled", 950 * time.Millisecond: "1s context deadline exceeded",
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(leaves, cancel)
			start, got := time.Now(), ""
			visitWithin(ctx, withDeadlines(func(w http.ResponseWriter, r *http.Request) {
				hang(w, r)
				got = fmt.Sprint(time.Since(start), " ", r.Context().Err())
			}), "1000")
			testkit.Equal(t, "the handler's context", got, want)
		})
	}
}

// In every test of tiny deadlines, the policies are the server's own or those of its client.
func eachSide(t *testing.T, test func(t *testing.T, serve func(work func(context.Context) error, policies ...resilience.Policy) http.Handler)) {
	for _, side := range []string{"server", "client"} {
		t.Run(side, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(work func(context.Context) error, policies ...resilience.Policy) http.Handler {
					servers, clients := policies, []resilience.Policy(nil)
					if side == "client" {
						servers, clients = clients, servers
					}
					return withDeadlines(func(w http.ResponseWriter, r *http.Request) {
						if resilience.Do(r.Context(), work, clients...) != nil {
							w.WriteHeader(http.StatusBadGateway)
						}
					}, servers...)
				})
			})
		})
	}
}

func takes100ms(ctx context.Context) error {
	select {
	case <-time.After(100 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestTinyDeadlinesOpenNoBreaker(t *testing.T) {
	eachSide(t, func(t *testing.T, serve func(func(context.Context) error, ...resilience.Policy) http.Handler) {
		classic, adaptive := circuit.New(), circuit.New(circuit.WithAdaptive())
		h := serve(takes100ms, timeout.New(5*time.Second), classic, adaptive)
		for ms := range 100 {
			visitWithin(t.Context(), h, strconv.Itoa(ms))
			testkit.Equal(t, "states", []circuit.State{classic.State(), adaptive.State()}, []circuit.State{circuit.Closed, circuit.Closed})
		}
	})
}

// The header is rounded down, so the server's deadline may pass before the client's.
func TestTinyDeadlineDoesNotOpenTheSendersBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := circuit.New(circuit.WithFailureThreshold(1))
		client := over(protocol(1).bubbled(t, withDeadlines(hang)), breaker)
		for _, ms := range []int{0, 20} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(ms)*time.Millisecond+900*time.Microsecond)
			defer cancel()
			req := get(t, nowhere).WithContext(ctx)
			req.Header.Set(timeLeft, strconv.Itoa(ms))
			_ = wantError(t, client, req, context.DeadlineExceeded)
		}
		testkit.Equal(t, "state", breaker.State(), circuit.Closed)
		time.Sleep(time.Second)
	})
}

func TestTinyDeadlinesShedNobodyElse(t *testing.T) {
	for _, tc := range []struct {
		ms       string
		from, to int // the calls that may have the deadline
		every    int // of those, one in this many has none
	}{{"90", 200, 2000, 2}, {"20", 0, 2000, 10}, {"5", 200, 1500, 2000}, {"90", 200, 1500, 2000}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			eachSide(t, func(t *testing.T, serve func(func(context.Context) error, ...resilience.Policy) http.Handler) {
				h := serve(takes100ms, timeout.New(5*time.Second), bulkhead.New(1000, bulkhead.WithAdaptive()))
				var all sync.WaitGroup
				var shed atomic.Int64
				for i := range 2000 {
					all.Go(func() {
						if tc.from <= i && i < tc.to && (i+1)%tc.every != 0 {
							visitWithin(t.Context(), h, tc.ms)
						} else if visitWithin(t.Context(), h, "") != http.StatusOK {
							shed.Add(1)
						}
					})
					time.Sleep(5 * time.Millisecond)
				}
				all.Wait()
				testkit.Equal(t, "patient calls shed", shed.Load(), 0)
			})
		})
	}
}

// A calls B, which calls C, which hangs. A gives up after a second.
func TestHangTwoServicesAwayOpensTheCircuitNextToIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		openedWithin3s := func(opt resiliencehttp.Option) (opened bool) {
			synctest.Test(t, func(t *testing.T) {
				breaker := circuit.New(circuit.WithAdaptive())
				toC := over(p.bubbled(t, hang), chain(timeout.New(30*time.Second), breaker))
				toB := p.bubbled(t, withDeadlines(func(w http.ResponseWriter, r *http.Request) {
					if _, err := send(toC, get(t, nowhere).WithContext(r.Context())); err != nil {
						w.WriteHeader(http.StatusBadGateway)
					}
				}))
				a := over(roundTripFunc(func(req *http.Request) (*http.Response, error) {
					time.Sleep(20 * time.Millisecond) // connecting, so B's deadline is later than A's
					return toB.RoundTrip(req)
				}), timeout.New(time.Second), opt)
				var all sync.WaitGroup
				for range 30 {
					all.Go(func() { _, _ = send(a, get(t, nowhere)) })
					time.Sleep(100 * time.Millisecond)
				}
				opened = breaker.State() != circuit.Closed
				all.Wait()
				time.Sleep(time.Minute)
			})
			return opened
		}
		testkit.Equal(t, "with the header", openedWithin3s(resiliencehttp.WithDeadlineHeader(timeLeft)), true)
		testkit.Equal(t, "without it", openedWithin3s(nil), false)
	})
}

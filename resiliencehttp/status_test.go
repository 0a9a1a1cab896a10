package resiliencehttp_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
)

type options = []resiliencehttp.Option

func TestWhatEachStatusMeans(t *testing.T) {
	throttle := resiliencehttp.WithTripOnThrottle()
	failing, retried := resiliencehttp.WithFailureStatusCodes, resiliencehttp.WithRetryStatusCodes
	tests := []struct {
		name     string
		opts     options
		codes    []int
		outcome  resilience.Outcome
		attempts int32
	}{
		{"answers", nil, []int{200, 201, 302, 400, 401, 403, 404, 409}, resilience.Success, 1},
		{"try again", nil, []int{408, 429}, resilience.Success, 3},
		{"broken", nil, []int{500, 501, 505, 999}, resilience.Failure, 1},
		{"unavailable", nil, []int{502, 503, 504, 529}, resilience.Failure, 3},
		{"listed as failing", options{failing(302, 404)}, []int{302, 404}, resilience.Failure, 1},
		{"no longer failing", options{failing(404)}, []int{500}, resilience.Success, 1},
		{"none failing, still retried", options{failing()}, []int{503}, resilience.Success, 3},
		{"listed as retried", options{retried(202, 409)}, []int{202, 409}, resilience.Success, 3},
		{"none retried, still failing", options{retried()}, []int{503, 529}, resilience.Failure, 1},
		{"throttled", options{throttle}, []int{429}, resilience.TripNow, 1},
		{"throttled and listed", options{throttle, failing(429)}, []int{429}, resilience.TripNow, 1},
		{"throttle ignores 4xx", options{throttle}, []int{400, 404}, resilience.Ignored, 1},
		{"throttle still retries 408", options{throttle}, []int{408}, resilience.Ignored, 3},
		{"throttle keeps failures", options{throttle, failing(403, 500)}, []int{403, 500}, resilience.Failure, 1},
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, tt := range tests {
			t.Run(tt.name, func(t *testing.T) {
				for _, code := range tt.codes {
					s, rec := p.serve(t, answer(code, "body")), new(testkit.Recorder)
					wantReply(t, s.transport(rec.Around(retryAtOnce()), tt.opts...), get(t, s.URL), code, "body")
					testkit.Equal(t, "outcome", rec.Outcomes(), []resilience.Outcome{tt.outcome})
					testkit.Equal(t, "attempts", s.requests.Load(), tt.attempts)
				}
			})
		}
	})
}

func TestFailureStatusCodesApplyInEveryBreakerMode(t *testing.T) {
	for name, opts := range map[string][]circuit.Option{
		"streak": {circuit.WithFailureThreshold(3)},
		"rate":   {circuit.WithFailureRate(0.5), circuit.WithMinimumCalls(3)},
	} {
		for code, want := range map[int]circuit.State{404: circuit.Open, 500: circuit.Closed} {
			b := circuit.New(opts...)
			rt := over(newStub(answer(code, "")), b, resiliencehttp.WithFailureStatusCodes(404))
			for range 3 {
				wantReply(t, rt, get(t, nowhere), code, "")
			}
			testkit.Equal(t, name, b.State(), want)
		}
	}
}

func TestThrottleOpensTheBreakerForAsLongAsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newStub(answer(429, "slow down", "Retry-After", "90"))
		rt := over(base, chain(circuit.New(), retry.New()), resiliencehttp.WithTripOnThrottle())
		wantReply(t, rt, get(t, nowhere), 429, "slow down")
		rejection, _ := errors.AsType[*circuit.OpenError](wantError(t, rt, get(t, nowhere), circuit.ErrOpen))
		wait, _ := rejection.RetryAfter()
		testkit.Equal(t, "wait", wait, 90*time.Second)
	})
}

func TestThrottleModeDoesNotLetA404HideAnOutage(t *testing.T) {
	b := circuit.New(circuit.WithFailureThreshold(2))
	rt := over(newStub(answer(500, ""), answer(404, ""), answer(500, "")), b, resiliencehttp.WithTripOnThrottle())
	for _, code := range []int{500, 404, 500} {
		wantReply(t, rt, get(t, nowhere), code, "")
	}
	testkit.Equal(t, "state", b.State(), circuit.Open)
}

func TestRetryAfterIsWaitedForIgnoredOrGivenUpOn(t *testing.T) {
	const backoff, givesUp = time.Millisecond, time.Duration(0)
	tests := []struct {
		name, value, date string
		wait              time.Duration
	}{
		{"seconds", "7", "", 7 * time.Second},
		{"date", "Sat, 01 Jan 2000 00:00:09 GMT", "", 9 * time.Second},
		{"RFC 850 date", "Saturday, 01-Jan-00 00:00:09 GMT", "", 9 * time.Second},
		{"asctime date", "Sat Jan  1 00:00:09 2000", "", 9 * time.Second},
		{"date on a skewed clock", "Sat, 01 Jan 2000 05:00:04 GMT", "Sat, 01 Jan 2000 05:00:00 GMT", 4 * time.Second},
		{"past date", "Fri, 31 Dec 1999 00:00:00 GMT", "", backoff},
		{"zero", "0", "", backoff},
		{"negative", "-5", "", backoff},
		{"fraction", "2.5", "", 2500 * time.Millisecond},
		{"two points", "1.5.1", "", backoff},
		{"with a unit", "1m5", "", backoff},
		{"words", "soon", "", backoff},
		{"an hour", "3600", "", givesUp},
		{"overflows a Duration", "9223372037", "", givesUp},
		{"twenty digits", "99999999999999999999", "", givesUp},
		{"far date", "Fri, 31 Dec 9999 00:00:00 GMT", "", givesUp},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			for _, code := range []int{429, 503} {
				synctest.Test(t, func(t *testing.T) {
					base := newStub(answer(code, "later", "Retry-After", tt.value, "Date", tt.date), answer(200, "now"))
					want, start := reply{200, "now"}, time.Now()
					if tt.wait == givesUp {
						want = reply{code, "later"}
					}
					wantReply(t, over(base, retry.New(retry.WithBackoff(retry.Constant(backoff)))), get(t, nowhere), want.Code, want.Body)
					testkit.Equal(t, "fake time", time.Since(start), tt.wait)
				})
			}
		})
	}
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "0", " 12 ", "-5", "+5", "1e3", "2.5", ".5", ".", "9223372036", "99999999999999999999", "Sat Jan  1 00:00:09 2000"} {
		f.Add(seed)
	}
	digits := regexp.MustCompile(`^[0-9]*(\.[0-9]*)?$`)
	now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, value string) {
		rec := new(testkit.Recorder)
		base := newStub(answer(503, "", "Retry-After", value, "Date", now.Format(http.TimeFormat)))
		wantReply(t, over(base, rec), get(t, nowhere), 503, "")

		var want time.Duration
		if value = strings.TrimSpace(value); digits.MatchString(value) {
			whole, fraction, _ := strings.Cut(value, ".")
			n, _ := new(big.Int).SetString(whole+(fraction + "000000000")[:9], 10)
			if want = math.MaxInt64; n.IsInt64() {
				want = time.Duration(n.Int64())
			}
		} else if date, err := http.ParseTime(value); err == nil && date.After(now) {
			want = date.Sub(now)
		}
		// A Result keeps long waits only roughly.
		const decade = 10 * 365 * 24 * time.Hour
		if got := rec.Verdicts()[0].After; (min(got, decade) - min(want, decade)).Abs() > time.Nanosecond {
			t.Errorf("After is %v, want %v", got, want)
		}
	})
}

func TestClassifierSeesTheStatusAndHasTheLastWord(t *testing.T) {
	var seen []*resiliencehttp.StatusError
	p := resilience.MustNew(resilience.WithPolicies(retryAtOnce()),
		resilience.WithClassifier(func(err error, v resilience.Verdict) resilience.Verdict {
			e, _ := errors.AsType[*resiliencehttp.StatusError](err)
			seen, v.Retry = append(seen, e), true
			return v
		}))
	req := get(t, nowhere)
	req.Method = ""
	wantReply(t, over(newStub(answer(403, "", "Quota", "0"), answer(200, "")), p), req, 200, "")
	testkit.Equal(t, "seen", seen, []*resiliencehttp.StatusError{
		{Method: "GET", Host: "service.test", StatusCode: 403, Header: http.Header{"Quota": {"0"}}},
	})
	testkit.Equal(t, "message", seen[0].Error(), "resiliencehttp: GET service.test: 403 Forbidden")
	testkit.Equal(t, "type", seen[0].ErrorType(), "403")
}

func TestShouldRetryHeaderIsObeyedOnlyIfAskedAndPassedOn(t *testing.T) {
	obey := resiliencehttp.WithShouldRetryHeader()
	for _, tt := range []struct {
		opt      resiliencehttp.Option
		code     int
		value    string
		attempts int32
		passedOn string
	}{
		{obey, 503, "false", 1, "false"},
		{obey, 429, "False", 1, "false"},
		{obey, 500, "false", 1, "false"},
		{obey, 200, "false", 1, ""},
		{obey, 404, "false", 1, ""},
		{obey, 500, "true", 1, ""},
		{obey, 503, "maybe", 2, ""},
		{nil, 503, "false", 2, ""},
	} {
		for _, header := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
			base := newStub(answer(tt.code, "", header, tt.value), answer(200, ""))
			got := recordResponse(t, protect(func(w http.ResponseWriter, r *http.Request) {
				_, _ = send(over(base, retryAtOnce(), tt.opt), get(t, nowhere).WithContext(r.Context()))
				w.WriteHeader(http.StatusBadGateway)
			}))
			testkit.Equal(t, "attempts", base.requests.Load(), tt.attempts)
			testkit.Equal(t, "the handler's header", got.Header().Get("X-Should-Retry"), tt.passedOn)
		}
	}
}

func TestWaitInMillisecondsIsObeyedByEveryClient(t *testing.T) {
	for _, tt := range []struct {
		header []string
		wait   time.Duration
	}{
		{[]string{"retry-after-ms", "5000"}, 5 * time.Second},
		{[]string{"x-ms-retry-after-ms", "1500.5"}, 1500500 * time.Microsecond},
		{[]string{"x-amz-retry-after", "2000"}, 2 * time.Second},
		{[]string{"retry-after-ms", "1200", "Retry-After", "2"}, 1200 * time.Millisecond},
		{[]string{"retry-after-ms", "0", "Retry-After", "2"}, 2 * time.Second},
		{[]string{"retry-after-ms", "soon", "Retry-After", "2"}, 2 * time.Second},
	} {
		for _, newClient := range []func(...resiliencehttp.Option) *http.Client{resiliencehttp.NewClient, resiliencehttp.NewAdaptiveClient} {
			synctest.Test(t, func(t *testing.T) {
				base, start := newStub(answer(429, "", tt.header...), answer(200, "")), time.Now()
				wantReply(t, newClient(resiliencehttp.WithBase(base)).Transport, get(t, nowhere), 200, "")
				if waited := time.Since(start); waited < tt.wait || waited > tt.wait*3/2 {
					t.Errorf("%v: waited %v, want %v and some jitter", tt.header, waited, tt.wait)
				}
			})
		}
	}
}

func TestForbiddenThatAsksForAWaitIsARateLimit(t *testing.T) {
	for name, tt := range map[string]struct {
		opt     resiliencehttp.Option
		method  string
		outcome resilience.Outcome
		retry   bool
	}{
		"by default":        {nil, "GET", resilience.Success, true},
		"a write":           {nil, "POST", resilience.Success, false},
		"statuses replaced": {resiliencehttp.WithRetryStatusCodes(429), "GET", resilience.Success, false},
		"listed as failing": {resiliencehttp.WithFailureStatusCodes(403), "GET", resilience.Failure, true},
		"trips on throttle": {resiliencehttp.WithTripOnThrottle(), "GET", resilience.TripNow, true},
	} {
		rec := new(testkit.Recorder)
		wantReply(t, over(newStub(answer(403, "", "Retry-After", "3")), rec, tt.opt), request(t, tt.method, nowhere, nil), 403, "")
		testkit.Equal(t, name, rec.Verdicts(), verdicts{{Outcome: tt.outcome, Retry: tt.retry, After: 3 * time.Second}})
	}
}

func TestMarkedStatusMeansWhatItDoesToTheAdaptiveClient(t *testing.T) {
	type meaning struct {
		Verdict   resilience.Verdict
		Kind      resilience.Kind
		Throttled bool
	}
	var got meaning
	watch := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		got = meaning{r.Verdict(), r.Kind(), errors.Is(r.Err, resilience.ErrThrottled)}
		return r
	})
	for _, code := range []int{400, 403, 404, 408, 429, 500, 503, 529} {
		for _, pair := range [][2]string{{"Vary", "*"}, {"Retry-After", "0"}, {"Retry-After-Ms", "70"}, {"X-Should-Retry", "false"}} {
			for method, idempotent := range map[string]bool{"GET": true, "POST": false} {
				client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBase(newStub(answer(code, "", pair[:]...))),
					resiliencehttp.WithPerHost(func(string) resilience.Policy { return watch }))
				wantReply(t, client.Transport, request(t, method, nowhere, nil), code, "")
				want := got
				marked := resiliencehttp.MarkStatus(testkit.ErrBoom, code, http.Header{pair[0]: {pair[1]}}, idempotent)
				err := resilience.Do(t.Context(), testkit.Return(marked), watch)
				testkit.Equal(t, fmt.Sprint(method, code, pair), got, want)
				testkit.Matches(t, err, testkit.ErrBoom)
				testkit.Equal(t, "message", err.Error(), testkit.ErrBoom.Error())
			}
		}
	}
}

func TestMarkStatusNeedsAnErrorAndAResponseButNoHeader(t *testing.T) {
	testkit.Equal(t, "no error", resiliencehttp.MarkStatus(nil, 503, nil, true), nil)
	testkit.Equal(t, "no response", resiliencehttp.MarkStatus(errRefused, 0, nil, true) == errRefused, true)
	marked := resiliencehttp.MarkStatus(testkit.ErrBoom, 503, nil, true)
	testkit.Equal(t, "verdict", resilience.VerdictOf(marked), retriedFailure)
	testkit.Equal(t, "type", testkit.ErrorType(marked), "503")
}

func TestMarkStatusLeavesAnErrorAloneIfItsStatusIsNoError(t *testing.T) {
	for _, status := range []int{101, 200, 206, 304} {
		testkit.Equal(t, http.StatusText(status), resiliencehttp.MarkStatus(testkit.ErrBoom, status, nil, true) == testkit.ErrBoom, true)
	}
}

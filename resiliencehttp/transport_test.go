package resiliencehttp_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
)

func openBreaker() *circuit.Breaker {
	b := circuit.New()
	b.ForceOpen()
	return b
}

func TestRequestsBodyIsClosedOnEveryPath(t *testing.T) {
	dead, cancel := context.WithCancel(t.Context())
	cancel()
	panics := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { panic("policy") })
	tests := map[string]struct {
		policy resilience.Policy
		change func(*http.Request)
	}{
		"sent":         {policy: chain()},
		"rejected":     {policy: openBreaker()},
		"bad option":   {policy: bulkhead.New(0)},
		"panic":        {policy: panics},
		"dead context": {chain(), func(r *http.Request) { *r = *r.WithContext(dead) }},
		"no URL":       {chain(), func(r *http.Request) { r.URL = nil }},
	}
	for name, tt := range tests {
		body := trackText("payload")
		req := request(t, "PUT", nowhere, body)
		if tt.change != nil {
			tt.change(req)
		}
		var got reply
		testkit.Panic(func() { got, _ = send(over(newStub(echo), tt.policy), req) })
		testkit.Equal(t, name+": answered", got.Code == 200, name == "sent")
		testkit.Equal(t, name+": closes", body.closes.Load(), 1)
	}
}

func TestRequestIsUnchangedAndIsTheResponsesRequest(t *testing.T) {
	s := protocol(1).serve(t, answer(503, ""), func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Token"]) })
	careless := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		req.Header.Add("Token", "t")
		return s.base.RoundTrip(req)
	})
	req := get(t, s.URL)
	wantReply(t, over(careless, retryAtOnce()), req, 200, "[t]")
	testkit.Equal(t, "header", req.Header, http.Header{})
	testkit.Equal(t, "same request", open(t, s.transport(chain()), req).Request == req, true)
}

func TestBaseThatBreaksItsContractLeaksNothing(t *testing.T) {
	body := trackText("")
	for name, base := range map[string]roundTripFunc{
		"neither": func(*http.Request) (*http.Response, error) { return nil, nil },
		"both":    func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, testkit.ErrBoom },
		"panic":   func(*http.Request) (*http.Response, error) { panic("base") },
	} {
		var err error
		b := bulkhead.New(1)
		value, _ := testkit.Panic(func() { _, err = send(over(base, b), get(t, nowhere)) })
		testkit.Equal(t, name+": failed", err != nil || value == "base", true)
		testkit.Equal(t, name+": in flight", b.InFlight(), 0)
	}
	testkit.Equal(t, "closes", body.closes.Load(), 1)
}

func TestEventsAndErrorsNameTheRequestAndHoldNoSecret(t *testing.T) {
	var logged strings.Builder
	rec := new(testkit.Recorder)
	p := resilience.MustNew(
		resilience.WithLogger(slog.New(slog.NewJSONHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		resilience.WithPolicies(rec.Around(retryAtOnce(), circuit.New(circuit.WithFailureThreshold(1)))),
	)
	rt := over(newStub(answer(503, "hunter2", "Set-Cookie", "hunter2")), p)
	req := request(t, "PUT", "https://hunter2:hunter2@api.test:8443/hunter2?key=hunter2", strings.NewReader("hunter2"))
	req.Header.Set("Authorization", "hunter2")

	lost, rejected := wantError(t, rt, req), wantError(t, rt, req, circuit.ErrOpen)
	wantMessage(t, lost, "resiliencehttp: PUT api.test:8443: 503 Service Unavailable")
	wantMessage(t, rejected, "resiliencehttp: PUT api.test:8443: circuit: open")
	testkit.Equal(t, "events", len(rec.Lines()), 5)
	for _, line := range rec.Lines() {
		testkit.Equal(t, line, strings.HasSuffix(line, " method=PUT host=api.test:8443"), true)
	}
	if all := fmt.Sprintf("%+v %+v %s", lost, rejected, &logged); strings.Contains(all, "hunter2") {
		t.Errorf("a secret is in %s", all)
	}
}

func TestRejectionIsNotRetriedByAnEnclosingCall(t *testing.T) {
	for _, p := range []resilience.Policy{openBreaker(), nil} {
		client, rec := http.Client{Transport: over(newStub(echo), p)}, new(testkit.Recorder)
		_, _ = resilience.Execute(t.Context(), func(context.Context) (*http.Response, error) { return client.Get(nowhere) }, rec) //nolint:bodyclose // it fails
		testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{inconclusive})
	}
}

func TestPolicyIsChosenPerRequest(t *testing.T) {
	byPath := map[string]*resilience.Pipeline{"/twice": chain(retry.New(retry.WithMaxAttempts(2), retry.WithBackoff(retry.Constant(0))))}
	for path, want := range map[string]int32{"twice": 2, "other": 3} {
		base, rec := newStub(answer(503, "")), new(testkit.Recorder)
		rt := over(base, retryAtOnce(),
			resiliencehttp.WithRequestPolicy(func(r *http.Request) resilience.Policy { return byPath[r.URL.Path] }),
			resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) { return rec.Around(p), nil }))
		wantReply(t, rt, get(t, nowhere+path), 503, "")
		testkit.Equal(t, "attempts", base.requests.Load(), want)
		testkit.Equal(t, "seen by the wrapper", rec.Verdicts(), verdicts{finalFailure})
	}
}

func TestChosenPolicyDoesNotReachANestedTransport(t *testing.T) {
	choose := func(p resilience.Policy) resiliencehttp.Option {
		return resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return p })
	}
	rec := new(testkit.Recorder)
	wantReply(t, over(over(newStub(echo), chain(), choose(nil)), chain(), choose(rec)), get(t, nowhere), 200, "")
	testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{success})
}

func TestFirstWrapperIsOutermostAndTheNameIsKept(t *testing.T) {
	var got []string
	wrapper := func(name string) resiliencehttp.Option {
		return resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
			got = append(got, name+" wraps "+p.Name())
			return resilience.New(resilience.WithName(name), resilience.WithPolicies(p))
		})
	}
	resiliencehttp.NewTransport(resilience.MustNew(resilience.WithName("api")), wrapper("a"), wrapper("b"))
	testkit.Equal(t, "order", got, []string{"b wraps api", "a wraps b"})
}

func TestBadOptionsAreReportedAndRejectEveryRequest(t *testing.T) {
	wrapper := func(err error) resiliencehttp.Option {
		return resiliencehttp.WithWrapper(func(*resilience.Pipeline) (*resilience.Pipeline, error) { return nil, err })
	}
	perHost := func(string) resilience.Policy { return chain() }
	tests := map[string]struct {
		policy resilience.Policy
		opt    resiliencehttp.Option
	}{
		"resiliencehttp: NewTransport(nil): must be non-nil": {(*resilience.Pipeline)(nil), nil},
		"bulkhead: New(0)": {bulkhead.New(0), nil},
		"resiliencehttp: WithBase(nil): must be non-nil":                      {chain(), resiliencehttp.WithBase(nil)},
		"resiliencehttp: WithFailureStatusCodes(99): must be from 100 to 599": {chain(), resiliencehttp.WithFailureStatusCodes(100, 99)},
		"resiliencehttp: WithRetryStatusCodes(600): must be from 100 to 599":  {chain(), resiliencehttp.WithRetryStatusCodes(599, 600)},
		"resiliencehttp: WithRequestPolicy(nil)":                              {chain(), resiliencehttp.WithRequestPolicy(nil)},
		"resiliencehttp: WithPerHost(nil)":                                    {chain(), resiliencehttp.WithPerHost(nil)},
		"keyed: WithMaxKeys(0)":                                               {nil, resiliencehttp.WithPerHost(perHost, keyed.WithMaxKeys(0))},
		"resiliencehttp: WithWholeBodies(0): must be above 0":                 {chain(), resiliencehttp.WithWholeBodies(0)},
		"resiliencehttp: WithBodyCheck(nil)":                                  {chain(), resiliencehttp.WithBodyCheck(nil)},
		"must be given with WithWholeBodies":                                  {chain(), resiliencehttp.WithBodyCheck(func(*http.Response, []byte) error { return nil })},
		"resiliencehttp: WithTimeout(0s): must be above 0":                    {chain(), resiliencehttp.WithTimeout(0)},
		"resiliencehttp: WithLogger(nil)":                                     {chain(), resiliencehttp.WithLogger(nil)},
		"resiliencehttp: WithWrapper(nil)":                                    {chain(), resiliencehttp.WithWrapper(nil)},
		"resiliencehttp: WithWrapper: boom":                                   {chain(), wrapper(testkit.ErrBoom)},
		"resiliencehttp: WithWrapper: must return a non-nil pipeline":         {chain(), wrapper(nil)},
	}
	for want, tt := range tests {
		base := newStub(echo)
		rt := over(base, tt.policy, tt.opt)
		wantMessage(t, rt.Err(), want)
		_ = wantError(t, rt, get(t, nowhere), rt.Err())
		testkit.Equal(t, "requests", base.requests.Load(), 0)
	}
}

func TestTransportCanReplaceTheDefaultOne(t *testing.T) {
	defer func(rt http.RoundTripper) { http.DefaultTransport = rt }(http.DefaultTransport)
	http.DefaultTransport = newStub(answer(200, "ok"))
	http.DefaultTransport = resiliencehttp.NewTransport(chain())
	wantReply(t, http.DefaultTransport, get(t, nowhere), 200, "ok")
}

type idleCloser struct {
	http.RoundTripper
	calls int
}

func (c *idleCloser) CloseIdleConnections() { c.calls++ }

func TestCloseIdleConnectionsReachesTheBase(t *testing.T) {
	base := new(idleCloser)
	resiliencehttp.NewClient(resiliencehttp.WithBase(base)).CloseIdleConnections()
	testkit.Equal(t, "calls", base.calls, 1)
}

// BenchmarkRoundTrip has a base that costs almost nothing, to show the transport's own cost.
func BenchmarkRoundTrip(b *testing.B) {
	body := trackText("")
	base := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	})
	s := protocol(1).serve(b, answer(200, "ok"))
	for _, bm := range []struct {
		name, url string
		rt        http.RoundTripper
	}{
		{"base", nowhere, base},
		{"no policies", nowhere, over(base, chain())},
		{"NewClient", nowhere, resiliencehttp.NewClient(resiliencehttp.WithBase(base)).Transport},
		{"loopback/base", s.URL, s.base},
		{"loopback/NewClient", s.URL, resiliencehttp.NewClient(resiliencehttp.WithBase(s.base)).Transport},
	} {
		b.Run(bm.name, func(b *testing.B) {
			req := get(b, bm.url).WithContext(context.Background())
			b.ReportAllocs()
			for b.Loop() {
				if _, err := send(bm.rt, req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestLoggerSeesAWrappersEventsInEitherOrder(t *testing.T) {
	var logged strings.Builder
	logger := resiliencehttp.WithLogger(slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug})))
	wrapper := resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
		return chain(fallback.Value(&http.Response{StatusCode: http.StatusNoContent}), p), nil
	})
	for _, opts := range []options{{logger, wrapper}, {wrapper, logger}} {
		logged.Reset()
		wantReply(t, over(newStub(answer(500, "")), resilience.MustNew(resilience.WithName("api")), opts...), get(t, nowhere), 204, "")
		testkit.Equal(t, logged.String(), strings.Count(logged.String(), "event="+fallback.EventUsed+" pipeline=api"), 1)
	}
}

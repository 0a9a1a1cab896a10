package resiliencehttp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
)

func TestOnlyIdempotentRequestsAreRetried(t *testing.T) {
	in, out := resiliencehttp.Idempotent(t.Context()), resiliencehttp.NotIdempotent(t.Context())
	tests := []struct {
		name     string
		methods  []string
		header   http.Header
		ctx      context.Context
		attempts int32
	}{
		{"by method", []string{"", "GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"}, nil, t.Context(), 3},
		{"not by method", []string{"POST", "PATCH", "CONNECT", "PURGE"}, nil, t.Context(), 1},
		{"key", []string{"POST"}, http.Header{"Idempotency-Key": {"k"}}, t.Context(), 3},
		{"unsent X key", []string{"POST"}, http.Header{"X-Idempotency-Key": nil}, t.Context(), 3},
		{"empty key", []string{"POST"}, http.Header{"Idempotency-Key": {""}, "X-Idempotency-Key": {" "}}, t.Context(), 1},
		{"opted in", []string{"POST"}, nil, in, 3},
		{"opted out", []string{"GET", "POST"}, http.Header{"Idempotency-Key": {"k"}}, out, 1},
		{"the later choice stands", []string{"GET"}, nil, resiliencehttp.NotIdempotent(in), 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			for _, method := range tt.methods {
				base, req := newStub(answer(503, "")), get(t, nowhere).WithContext(tt.ctx)
				req.Method, req.Header, req.Body = method, tt.header, http.NoBody
				wantReply(t, over(base, retryAtOnce()), req, 503, "")
				testkit.Equal(t, method+" attempts", base.requests.Load(), tt.attempts)
			}
		})
	}
}

func TestNotIdempotentPolicyIsHonoured(t *testing.T) {
	base := newStub(answer(503, ""))
	wantReply(t, over(base, chain(retryAtOnce(), resilience.NotIdempotent())), get(t, nowhere), 503, "")
	testkit.Equal(t, "attempts", base.requests.Load(), 1)
}

func TestWriteIsNotSentAgainAfterTheConnectionDrops(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s, rec := p.serve(t, answer(200, ""), reset, answer(200, "applied twice")), new(testkit.Recorder)
		wantReply(t, s.base, get(t, s.URL), 200, "") // net/http is readier to resend on a used connection
		_ = wantError(t, s.transport(chain(retryAtOnce(), rec)), request(t, "POST", s.URL, strings.NewReader("pay")))
		testkit.Equal(t, "requests", s.requests.Load(), 2)
		testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{finalFailure})
	})
}

func TestEachAttemptGetsTheWholeBody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := p.serve(t, reset, answer(503, ""), echo)
		bodies := []*tracked{trackText("payload")}
		req := request(t, "PUT", s.URL, bodies[0])
		req.GetBody = func() (io.ReadCloser, error) {
			bodies = append(bodies, trackText("payload"))
			return bodies[len(bodies)-1], nil
		}
		wantReply(t, s.transport(retryAtOnce()), req, 200, "payload")
		testkit.Equal(t, "bodies", len(bodies), 3)
		for _, b := range bodies {
			<-b.closed
			testkit.Equal(t, "closes", b.closes.Load(), 1)
		}
	})
}

func TestUploadWithoutGetBodyIsNeitherBufferedNorRetried(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		// The rest is written only once the server has the start, which a
		// transport that buffers would wait for for ever.
		started := make(chan struct{})
		pr, pw := io.Pipe()
		go func() {
			_, _ = pw.Write(make([]byte, 1<<10))
			<-started
			_, _ = pw.Write(make([]byte, 4<<20))
			pw.Close()
		}()
		s := p.serve(t, func(w http.ResponseWriter, r *http.Request) {
			close(started)
			answer(503, "busy")(w, r)
		}, answer(200, "sent twice"))
		policy := resilience.MustNew(retryEverything, resilience.WithPolicies(retryAtOnce()))
		wantReply(t, s.transport(policy), request(t, "PUT", s.URL, pr), 503, "busy")
		testkit.Equal(t, "requests", s.requests.Load(), 1)
	})
}

func TestUnsentRequestWithoutGetBodyIsNotRetried(t *testing.T) {
	s, body := protocol(1).serve(t, echo), trackText("payload")
	s.failFirstDial(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})
	_ = wantError(t, s.transport(retryAtOnce()), request(t, "PUT", s.URL, body), syscall.ECONNREFUSED)
	testkit.Equal(t, "requests", s.requests.Load(), 0)
	testkit.Equal(t, "closes", body.closes.Load(), 1)
}

func TestBodyThatCannotBeHadAgainIsNotSentEmpty(t *testing.T) {
	twice := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		next.Run(ctx)
		return next.Run(ctx)
	})
	for want, getBody := range map[string]func() (io.ReadCloser, error){
		"has no GetBody":   nil,
		"boom":             func() (io.ReadCloser, error) { return nil, testkit.ErrBoom },
		"returned no body": func() (io.ReadCloser, error) { return nil, nil },
	} {
		base, rec := newStub(answer(503, "")), new(testkit.Recorder)
		req := request(t, "PUT", nowhere, trackText("payload"))
		req.GetBody = getBody
		wantMessage(t, wantError(t, over(base, rec.Around(twice)), req), want)
		testkit.Equal(t, "requests", base.requests.Load(), 1)
		testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{inconclusive})
	}
}

func TestKeyThatProtectsNothingDoesNotMakeNetHTTPResend(t *testing.T) {
	for name, tt := range map[string]struct {
		ctx  context.Context
		key  []string
		want int32
	}{
		"empty":             {t.Context(), []string{""}, 1},
		"unsent, opted out": {resiliencehttp.NotIdempotent(t.Context()), nil, 1},
		"unsent":            {t.Context(), nil, 2},
	} {
		s := protocol(1).serve(t, answer(200, ""), reset)
		wantReply(t, s.base, get(t, s.URL), 200, "") // net/http resends only from a used connection
		req := post(t, s.URL).WithContext(tt.ctx)
		req.Header["Idempotency-Key"] = tt.key
		_ = wantError(t, s.transport(chain()), req)
		testkit.Equal(t, name+": sends", s.requests.Load()-1, tt.want)
		testkit.Equal(t, name+": the caller's headers", len(req.Header), 1)
	}
}

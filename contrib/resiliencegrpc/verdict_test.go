package resiliencegrpc_test

import (
	"context"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience"
)

func TestStatusesBecomeVerdicts(t *testing.T) {
	type verdict = resilience.Verdict
	code := func(c codes.Code) error { return status.Error(c, "no") }
	ignored := verdict{Outcome: resilience.Ignored}
	tests := map[string]struct {
		err      error
		pushback []string
		want     verdict
	}{
		"OK":                 {nil, nil, verdict{Outcome: resilience.Success}},
		"Unavailable":        {code(codes.Unavailable), nil, verdict{Retry: true}},
		"DeadlineExceeded":   {code(codes.DeadlineExceeded), nil, verdict{Retry: true}},
		"Internal":           {code(codes.Internal), nil, verdict{}},
		"Unknown":            {code(codes.Unknown), nil, verdict{}},
		"DataLoss":           {code(codes.DataLoss), nil, verdict{}},
		"an undefined code":  {code(99), nil, verdict{}},
		"Canceled":           {code(codes.Canceled), nil, verdict{Outcome: resilience.Inconclusive}},
		"InvalidArgument":    {code(codes.InvalidArgument), nil, ignored},
		"NotFound":           {code(codes.NotFound), nil, ignored},
		"AlreadyExists":      {code(codes.AlreadyExists), nil, ignored},
		"PermissionDenied":   {code(codes.PermissionDenied), nil, ignored},
		"FailedPrecondition": {code(codes.FailedPrecondition), nil, ignored},
		"OutOfRange":         {code(codes.OutOfRange), nil, ignored},
		"Unimplemented":      {code(codes.Unimplemented), nil, ignored},
		"Unauthenticated":    {code(codes.Unauthenticated), nil, ignored},
		"ResourceExhausted":  {code(codes.ResourceExhausted), nil, ignored},
		"Aborted":            {code(codes.Aborted), nil, ignored},

		"RetryInfo":               {retryIn(codes.ResourceExhausted, time.Second), nil, verdict{Outcome: resilience.Ignored, Retry: true, After: time.Second}},
		"RetryInfo on Internal":   {retryIn(codes.Internal, time.Second), nil, verdict{Retry: true, After: time.Second}},
		"negative RetryInfo":      {retryIn(codes.Unavailable, -time.Second), nil, verdict{Retry: true}},
		"a hint on a mistake":     {retryIn(codes.NotFound, time.Second), []string{"5"}, ignored},
		"pushback":                {code(codes.Unavailable), []string{"250"}, verdict{Retry: true, After: 250 * time.Millisecond}},
		"pushback of 0":           {code(codes.Aborted), []string{"0"}, verdict{Outcome: resilience.Ignored, Retry: true}},
		"negative pushback":       {code(codes.Unavailable), []string{"-1"}, verdict{}},
		"malformed pushback":      {code(codes.Unavailable), []string{"soon"}, verdict{}},
		"repeated pushback":       {code(codes.Unavailable), []string{"1", "1"}, verdict{}},
		"longer pushback":         {retryIn(codes.Unavailable, time.Second), []string{"2000"}, verdict{Retry: true, After: 2 * time.Second}},
		"longer RetryInfo":        {retryIn(codes.Unavailable, time.Second), []string{"1"}, verdict{Retry: true, After: time.Second}},
		"stop in spite of a hint": {retryIn(codes.Unavailable, 0), []string{"-1"}, verdict{}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := &server{unary: func(ctx context.Context, _ int, _ string) (string, error) {
				_ = grpc.SetTrailer(ctx, metadata.MD{pushback: tt.pushback})
				return "", tt.err
			}}
			var got verdict
			conn := s.start(t).dial(t, intercept(t, spy(&got)))
			_, err := call(t.Context(), conn, get)
			equal(t, "status", status.Convert(err).Proto(), status.Convert(tt.err).Proto())
			equal(t, "verdict", got, tt.want)

			_, _ = call(t.Context(), conn, put)
			tt.want.Retry = false
			equal(t, "verdict if not idempotent", got, tt.want)
		})
	}
}

func TestMalformedRequestIsNotTheServersFault(t *testing.T) {
	s := answering(nil).start(t)
	var got resilience.Verdict
	conn := s.dial(t, intercept(t, spy(&got)))
	with := func(key, value string) context.Context {
		return metadata.AppendToOutgoingContext(t.Context(), key, value)
	}
	for name, tt := range map[string]struct {
		ctx  context.Context
		req  string
		opts []grpc.CallOption
	}{
		"not UTF-8":          {t.Context(), "\xff", nil},
		"a metadata value":   {with("user", "Zoë"), "", nil},
		"a metadata key":     {with("a b", "c"), "", nil},
		"an empty key":       {with("", "c"), "", nil},
		"no such codec":      {t.Context(), "", []grpc.CallOption{grpc.CallContentSubtype("none")}},
		"no such compressor": {t.Context(), "", []grpc.CallOption{grpc.UseCompressor("none")}},
	} {
		failed(t, conn.Invoke(tt.ctx, get, &text{Value: tt.req}, new(text), tt.opts...), codes.Internal)
		equal(t, name, got, resilience.Verdict{Outcome: resilience.Inconclusive})
		if tt.req == "" {
			_, err := conn.NewStream(tt.ctx, &grpc.StreamDesc{ServerStreams: true}, watch, tt.opts...)
			failed(t, err, codes.Internal)
			equal(t, name+", on a stream", got, resilience.Verdict{Outcome: resilience.Inconclusive})
		}
	}
	equal(t, "calls", s.calls.Load(), 0)
}

func TestMalformedReplyIsTheServersFault(t *testing.T) {
	s := &server{unary: func(ctx context.Context, call int, _ string) (string, error) {
		if call == 2 {
			_ = grpc.SendHeader(ctx, nil) // so that the trailer is empty
		}
		return "\xff", nil
	}}
	var got resilience.Verdict
	conn := s.start(t).dial(t, intercept(t, spy(&got)))
	for range 2 {
		_, err := call(t.Context(), conn, get)
		failed(t, err, codes.Internal)
		equal(t, "verdict", got, resilience.Verdict{Outcome: resilience.Failure})
	}
}

func FuzzPushback(f *testing.F) {
	for _, seed := range []string{"0", "250", "+7", "007", "-0", "-1", "", " 1", "1.5", "1e3", "0x10", "1_0", "1,2", "2147483647", "2147483648", "99999999999999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, trailer string) {
		var got, want resilience.Verdict
		if ms, ok := new(big.Int).SetString(trailer, 10); ok && ms.Sign() >= 0 && ms.Cmp(big.NewInt(math.MaxInt32)) <= 0 {
			want = resilience.Verdict{Retry: true, After: time.Duration(ms.Int64()) * time.Millisecond}
		}
		invoker := func(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
			for _, opt := range opts {
				if o, ok := opt.(grpc.TrailerCallOption); ok {
					*o.TrailerAddr = metadata.MD{pushback: strings.Split(trailer, ",")}
				}
			}
			return status.Error(codes.Unavailable, "no")
		}
		err := intercept(t, spy(&got)).UnaryClient(t.Context(), get, new(text), new(text), nil, invoker)
		failed(t, err, codes.Unavailable)
		equal(t, "verdict", got, want)
	})
}

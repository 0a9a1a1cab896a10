package cost

import (
	"context"
	"errors"
	"testing"
)

const answer = 42

var (
	// The cheapest context, so that only the libraries are measured.
	background = context.Background()
	errDown    = errors.New("down")
)

type function = func(context.Context) (int, error)

// A caller runs fn through some library's policies.
type caller = func(ctx context.Context, fn function) (int, error)

// succeed looks at Done as real I/O does, which makes a context build its channel.
func succeed(ctx context.Context) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	default:
		return answer, nil
	}
}

func fail(context.Context) (int, error) { return 0, errDown }

// A counter is a function that counts its runs.
type counter struct{ runs int }

func (c *counter) succeed(ctx context.Context) (int, error) {
	c.runs++
	return succeed(ctx)
}

func (c *counter) failThenSucceed(ctx context.Context) (int, error) {
	if c.runs++; c.runs%2 == 1 {
		return fail(ctx)
	}
	return succeed(ctx)
}

func (c *counter) expect(b *testing.B, perCall int) {
	b.Helper()
	if c.runs != perCall*b.N {
		b.Fatalf("%d calls ran the function %d times, want %d each", b.N, c.runs, perCall)
	}
}

// A contender is one library's way to do what a benchmark names.
type contender struct {
	lib   string
	build func() caller
}

func each(b *testing.B, contenders []contender, measure func(*testing.B, caller)) {
	for _, c := range contenders {
		b.Run("lib="+c.lib, func(b *testing.B) {
			b.ReportAllocs()
			measure(b, c.build())
		})
	}
}

func loop(ctx context.Context, b *testing.B, call caller, fn function) {
	for b.Loop() {
		if v, err := call(ctx, fn); v != answer || err != nil {
			b.Fatalf("got %v, %v", v, err)
		}
	}
}

func successes(b *testing.B, call caller) {
	var c counter
	loop(background, b, call, c.succeed)
	c.expect(b, 1)
}

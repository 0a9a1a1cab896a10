package cost

import (
	"context"
	"iter"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/standard"
)

func endless(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for yield(answer, nil) {
		}
	}
}

// Each operation is one item of a stream that has already started.
func BenchmarkStreamItem(b *testing.B) {
	for _, c := range []struct {
		lib    string
		stream iter.Seq2[int, error]
	}{
		{"iterator", endless(background)},
		{"resilience", resilience.Stream(background, endless, standard.New("bench", settings.Timeout))},
	} {
		b.Run("lib="+c.lib, func(b *testing.B) {
			b.ReportAllocs()
			items := 0
			for v, err := range c.stream {
				if v != answer || err != nil {
					b.Fatalf("got %v, %v", v, err)
				}
				if items++; items == 1 {
					b.ResetTimer()
				} else if items > b.N {
					break
				}
			}
		})
	}
}

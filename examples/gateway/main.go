// Command gateway streams completions through OpenAI's Go SDK from two local
// stand-ins for providers. The first one stalls and recovers, and the traffic
// follows. The code to copy is in gateway.go.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func main() {
	run(context.Background(), os.Stdout, slog.Default())
}

func run(ctx context.Context, out io.Writer, logger *slog.Logger) {
	first, second := newProvider("A"), newProvider("B")
	defer first.Close()
	defer second.Close()
	g := newGateway([]string{first.URL, second.URL}, time.Second, 500*time.Millisecond, logger)

	// traffic starts 20 streams over a second. It returns how many came whole from A.
	traffic := func(note string) int64 {
		var fromA, fromB, broken atomic.Int64
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() {
				switch text, err := answer(ctx, g); {
				case err != nil:
					broken.Add(1)
				case strings.HasPrefix(text, "A"):
					fromA.Add(1)
				default:
					fromB.Add(1)
				}
			})
			time.Sleep(50 * time.Millisecond)
		}
		readers.Wait()
		fmt.Fprintf(out, "%2d from A, %2d from B, %2d broken   %s\n", fromA.Load(), fromB.Load(), broken.Load(), note)
		return fromA.Load()
	}

	traffic("both are healthy, and A comes first")
	first.become(stalling)
	traffic("A stalls in mid-answer: the idle limit ends those streams")
	traffic("new streams go to B, but for a probe")
	first.become(healthy)
	for note := "A has recovered"; traffic(note) < 15 && ctx.Err() == nil; {
		note = ""
	}
}

// answer reads one completion. With an error, the text is what came before it.
func answer(ctx context.Context, g *gateway) (string, error) {
	var text strings.Builder
	for token, err := range g.complete(ctx, "Say your name.") {
		if err != nil {
			return text.String(), err
		}
		text.WriteString(token)
	}
	return text.String(), nil
}

// Command replicas sends steady traffic to three real HTTP servers, kills one and
// restores it. It prints where the calls went, and how many failed.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/resiliencehttp"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	var servers [3]server
	var origins []string
	for i := range servers {
		if err := servers[i].start(); err != nil {
			return err
		}
		defer servers[i].kill()
		origins = append(origins, "http://"+servers[i].address)
	}

	replicas := balance.New(origins)
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithBalancer("users.internal", replicas))

	// second makes 100 calls over a second, and runs midway while they are going on.
	second := func(note string, midway func()) (servedBySecond int64) {
		var failed atomic.Int64
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() {
				if get(ctx, client, "http://users.internal/users/7") != nil {
					failed.Add(1)
				}
			})
			if time.Sleep(10 * time.Millisecond); i == 50 && midway != nil {
				midway()
			}
		}
		calls.Wait()
		a, b, c := servers[0].served.Swap(0), servers[1].served.Swap(0), servers[2].served.Swap(0)
		fmt.Fprintf(out, "%5d %5d %5d %7d   %s\n", a, b, c, failed.Load(), note)
		return b
	}

	fmt.Fprintln(out, "Calls served by each replica, a second on each line:\n\n    A     B     C  failed")
	second("all are healthy", nil)
	second("B is killed, with calls in flight", servers[1].kill)
	second("B is down", nil)
	if err := servers[1].start(); err != nil {
		return err
	}
	for note := "B is restored, and gets its share back"; second(note, nil) < 20 && ctx.Err() == nil; {
		note = ""
	}
	return ctx.Err()
}

func get(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %s", resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

// Backfill fetches a score for 6,000 users from a real server, which goes down for
// five seconds and later enforces a quota that the job was not told about. No item
// is lost, and the log says what the job is waiting for. Ctrl-C stops it cleanly.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	info, err := os.Stdout.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	err = run(ctx, story{users: 6000, outage: 5 * time.Second, quota: 300}, &screen{out: os.Stdout, terminal: terminal})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s story, screen *screen) error {
	server := startServer(s, screen)
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}
	defer client.CloseIdleConnections()
	fetch := func(ctx context.Context, id int) (int, error) {
		return fetchScore(ctx, client, fmt.Sprintf("%s/scores/%d", server.URL, id))
	}
	ids := func(yield func(int) bool) {
		for id := 1; id <= s.users && yield(id); id++ {
		}
	}

	progress := showProgress(screen, s.users)
	defer progress.finish()
	scores := standard.New("scores", 2*time.Second, resilience.WithLogger(slog.New(slog.NewTextHandler(screen, nil))))
	return batch.Each(ctx, ids, fetch, func(id, _ int, err error) error {
		if errors.Is(err, batch.ErrUnfinished) {
			return nil // left for the next run
		}
		if err != nil {
			fmt.Fprintf(screen, "user %d: %v\n", id, err)
		}
		progress.count(err) // a real job would save the score here
		return nil
	}, scores)
}

func fetchScore(ctx context.Context, client *http.Client, url string) (score int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		// The mark makes a 404 an answer, a 429 "not now", and a 503 a failure.
		return 0, resiliencehttp.MarkStatus(errors.New(resp.Status), resp.StatusCode, resp.Header, true)
	}
	err = json.NewDecoder(resp.Body).Decode(&score)
	return score, err
}

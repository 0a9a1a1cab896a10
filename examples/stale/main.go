// Command stale kills a real server, and goes on answering with its last good
// values until it is back.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/standard"
)

const ttl = 200 * time.Millisecond

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	server, err := startServer()
	if err != nil {
		return err
	}
	defer server.kill()

	policies := standard.New("prices", 2*time.Second)
	prices := cache.New[string, string](cache.WithTTL(ttl), cache.WithStaleIfError(time.Hour))

	show := func(item string) {
		price, err := prices.GetEntry(ctx, item, func(ctx context.Context) (string, error) {
			return fetchPrice(ctx, server.url+item)
		}, policies)
		switch {
		case err != nil:
			fmt.Fprintf(out, "%s has no price: %v\n", item, err)
		case price.Stale:
			fmt.Fprintf(out, "%s costs %s (stale, %v old: %v)\n", item, price.Value, price.Age.Round(time.Millisecond), price.Cause)
		default:
			fmt.Fprintf(out, "%s costs %s\n", item, price.Value)
		}
	}

	show("tea")
	fmt.Fprintln(out, "-- the server is killed")
	server.kill()
	time.Sleep(ttl)
	for range 3 {
		show("tea")
	}
	show("coffee") // never fetched, so nothing can stand in

	fmt.Fprintln(out, "-- the server is back")
	if server, err = startServer(); err != nil {
		return err
	}
	defer server.kill()
	show("tea")
	return nil
}

func fetchPrice(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("prices: %s", resp.Status)
	}
	price, err := io.ReadAll(io.LimitReader(resp.Body, 100))
	return string(price), err
}

// Command tutorial is the finished program of docs/tutorial.md.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/standard"
)

func main() {
	stock := standard.New("stock", time.Second, resilience.WithLogger(slog.Default()))
	watch(context.Background(), withPage(stock))
}

func watch(ctx context.Context, stock *resilience.Pipeline) {
	for ctx.Err() == nil {
		text, err := resilience.Execute(ctx, readStock, stock)
		if err != nil {
			fmt.Println("failed:", err)
		} else {
			fmt.Printf("in stock: %s", text)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func readStock(context.Context) ([]byte, error) { return os.ReadFile("stock.txt") }

func withPage(stock *resilience.Pipeline) *resilience.Pipeline {
	page := resiliencedebug.New()
	stock, err := page.Add("stock", stock)
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(http.ListenAndServe("localhost:6060", page)) }()
	return stock
}

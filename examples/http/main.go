// Command http shows a client in three kinds of trouble on local servers: a brief
// fault, which it retries; an outage, which it stops calling into; and a payment
// whose answer is lost, which it reports and does not send again.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/resiliencehttp"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	var catalogueHits atomic.Int64
	catalogue := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch catalogueHits.Add(1) {
		case 1:
			panic(http.ErrAbortHandler) // drops the connection
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprint(w, "socks")
		}
	}))
	defer catalogue.Close()
	reviews := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
	}))
	defer reviews.Close()

	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithTimeout(10 * time.Second))

	fmt.Fprintln(out, "The catalogue drops a connection, then answers 503, then recovers.")
	if err := show(out, client, catalogue.URL); err != nil {
		return err
	}
	fmt.Fprintf(out, "That took %d attempts.\n\n", catalogueHits.Load())

	fmt.Fprintln(out, "The reviews service is down.")
	if err := show(out, client, reviews.URL); err != nil {
		return err
	}
	if err := callUntilOpen(out, client, reviews.URL); err != nil {
		return err
	}

	fmt.Fprintln(out, "The catalogue has a circuit of its own.")
	if err := show(out, client, catalogue.URL); err != nil {
		return err
	}
	return pay(out, client)
}

func callUntilOpen(out io.Writer, client *http.Client, url string) error {
	for range 100 {
		resp, err := client.Get(url)
		if errors.Is(err, circuit.ErrOpen) {
			fmt.Fprint(out, "After more of those, requests are not sent: the circuit is open.\n\n")
			return nil
		}
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
	return errors.New("the circuit did not open")
}

func pay(out io.Writer, client *http.Client) error {
	var charges atomic.Int64
	payments := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		charges.Add(1)
		panic(http.ErrAbortHandler)
	}))
	defer payments.Close()

	fmt.Fprintln(out, "\nThe payment service takes a charge, and then drops the connection.")
	resp, err := client.Post(payments.URL, "text/plain", strings.NewReader("$5"))
	if errors.Is(err, resilience.ErrOutcomeUnknown) {
		fmt.Fprintf(out, "  outcome unknown\nIt was sent %d time.\n", charges.Load())
		return nil
	}
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func show(out io.Writer, client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  %s %q\n", resp.Status, body)
	return nil
}

package resiliencedebug_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
)

func Example() {
	page := resiliencedebug.New()
	payments, err := page.Add("payments", standard.New("payments", 2*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	admin := http.NewServeMux() // serve it on a private port
	admin.Handle("/debug/resilience", page)

	for range 3 {
		_ = resilience.Do(context.Background(), func(context.Context) error { return errors.New("down") }, payments)
	}

	answer := httptest.NewRecorder()
	admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/resilience?format=json", nil))
	var data struct {
		Pipelines []struct{ Name, Health, Summary string }
	}
	if err := json.NewDecoder(answer.Body).Decode(&data); err != nil {
		log.Fatal(err)
	}
	fmt.Println(data.Pipelines)
	// Output: [{payments failing 100% failed, of 3 calls in the last 30s.}]
}

func ExampleHandler_Wrapper() {
	page := resiliencedebug.New(resiliencedebug.WithControls(slog.Default()))
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithWrapper(page.Wrapper("outbound")))

	fmt.Println(client.Transport.(*resiliencehttp.Transport).Err())
	// Output: <nil>
}

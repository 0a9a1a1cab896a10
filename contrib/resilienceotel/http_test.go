package resilienceotel_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/resiliencehttp"
)

func TestHTTPClientIsNamedAndReportsTheStatus(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	r := newRig(t)
	client := resiliencehttp.NewAdaptiveClient(resiliencehttp.WithWrapper(
		resilienceotel.Wrapper(resilienceotel.WithName("users"), resilienceotel.WithMeterProvider(r.provider))))
	resp, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	r.want("calls", "error.type=503 outcome=failure 1")
	r.want("keyed.usage", "1")
}

package browser_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceconfig"
	"github.com/resilience/resilience/contrib/resiliencefleet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience/2 {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func testRefusedSettings(t *testing.T, b *tab) {
	h, path := newPage(), filepath.Join(t.TempDir(), "settings.yaml")
	save := func(timeout string) {
		must(t, os.WriteFile(path, []byte("version: 1\npipelines:\n  payments:\n    timeout: "+timeout+"\n"), 0o600))
	}
	save("2s")
	registry, err := resilienceconfig.Load(path, resilienceconfig.WithWrapper(h.Wrapper("")), resilienceconfig.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	_, err = registry.Pipeline("payments")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() { registry.Watch(ctx, path) })
	b.open(h)
	b.do(chromedp.EmulateViewport(375, 740))

	save("soon")
	until(t, "the file is refused", func() bool { return registry.Err() != nil })
	b.refresh()
	b.await(".settings-error", "line 4")
	b.await(".settings-error", "since")
	b.eventually(`document.title.startsWith("Settings refused")`)
	b.screenshot("settings-narrow.png")

	save("3s")
	until(t, "the file loads", func() bool { return registry.Err() == nil })
	b.refresh()
	b.await(".settings", "3s")
	b.eventually(`!document.querySelector(".settings-error") && document.title === "Resilience"`)
}

func testFleet(t *testing.T, b *tab) {
	store := miniredis.RunT(t)
	join := func() *resiliencefleet.Breaker {
		client := redis.NewClient(&redis.Options{Addr: store.Addr()})
		fleet, err := resiliencefleet.New(client, "shop", resiliencefleet.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		t.Cleanup(func() { fleet.Close(); client.Close() })
		breaker := fleet.Breaker("payments")
		until(t, "it has joined", breaker.StoreReachable)
		return breaker
	}
	h, here, there := newPage(), join(), join()
	add(t, h, "payments", here)
	b.open(h)

	// A store that a busy machine starves is lost for a moment, so the operator may have to try again.
	until(t, "the other process is forced", func() bool {
		b.refresh()
		b.eval(`control(document.querySelector(".controls"), document.querySelector("[value=force_open]"))`)
		return there.State() == circuit.Open
	})
	b.await(".story", "Circuit forced open for another")
	b.await(".reach", "in every process of the fleet")

	store.SetError("LOADING the store is restarting")
	until(t, "the store is lost", func() bool { return !here.StoreReachable() })
	b.refresh()
	b.await(".story", "The fleet's store cannot be reached")
	b.await(".reach", "in this process only")
	b.click("[value=force_closed]")
	b.await("#refused", "may have obeyed in this process only")
	b.await(".story", "Circuit forced closed")
	if there.State() != circuit.Open {
		t.Errorf("the other process's circuit is %v", there.State())
	}
}

func testProxy(t *testing.T, b *tab) {
	h, breaker := newPage(), newBreaker()
	add(t, h, "payments", breaker)
	admin := http.NewServeMux()
	admin.Handle("/debug/resilience", h)
	process := httptest.NewServer(admin)
	defer process.Close()
	target, err := url.Parse(process.URL)
	must(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/pods/shop-1", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}))
	defer proxy.Close()

	b.do(chromedp.Navigate(proxy.URL + "/pods/shop-1/debug/resilience?q=pay"))
	b.click("[value=force_open]")
	b.await("output", "Done: force open for 5m.")
	b.await(".story", "Circuit forced open")
	b.expect(`fetch(document.querySelector("#meta a").href).then(r => r.json()).then(v => v.pipelines[0].health === "failing")`)

	// With no script, the form is posted and the browser follows the redirect.
	_, err = chromedp.RunResponse(b.ctx, chromedp.Evaluate[chromedp.Void](`{
		const form = document.querySelector(".controls");
		form.append(Object.assign(document.createElement("input"), { name: "action", value: "reset" }));
		form.submit();
	}`))
	must(t, err)
	b.await("h1", "No trouble")
	b.expect(`location.pathname + location.search === "/pods/shop-1/debug/resilience?q=pay"`)
}

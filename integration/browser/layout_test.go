package browser_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

var screenshots = flag.String("screenshots", "", "a directory for screenshots of the page")

func testLayout(t *testing.T, b *tab) {
	var frozen *httptest.ResponseRecorder
	synctest.Test(t, func(t *testing.T) { frozen = incident(t) })
	b.open(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), frozen.Header())
		_, _ = w.Write(frozen.Body.Bytes())
	}))
	b.await("#triage a", "payments")

	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			t.Fatal(err)
		}
		backgrounds[run(b, chromedp.Evaluate[string](`getComputedStyle(document.body).backgroundColor`))] = true
		for name, size := range map[string][2]int64{"wide": {1280, 800}, "narrow": {375, 740}} {
			b.do(chromedp.EmulateViewport(size[0], size[1]))
			b.expect(`document.documentElement.scrollWidth <= innerWidth`)
			b.expect(`document.getElementById("triage").getBoundingClientRect().bottom <= innerHeight`)
			if name == "narrow" { // a finger's width, and a font that phones do not zoom in on
				b.expect(`[...document.querySelectorAll(".controls :is(select, button)")].every(e => !e.checkVisibility() || e.offsetHeight >= 44)`)
				b.expect(`getComputedStyle(document.querySelector("select")).fontSize === "16px"`)
			}
			if b.screenshot(scheme + "-" + name + ".png"); *screenshots != "" {
				save(t, scheme+"-"+name+"-full.png", run(b, chromedp.FullScreenshot(100)))
			}
		}
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}
}

func (b *tab) screenshot(name string) {
	if *screenshots != "" {
		save(b.t, name, run(b, chromedp.CaptureScreenshot()))
	}
}

func save(t *testing.T, name string, png []byte) {
	if err := os.WriteFile(filepath.Join(*screenshots, name), png, 0o644); err != nil {
		t.Fatal(err)
	}
}

// incident runs a service through five bad minutes of virtual time, and returns
// its page at the end.
func incident(t *testing.T) *httptest.ResponseRecorder {
	time.Sleep(14*time.Hour + 2*time.Minute)
	h, start := newPage(), time.Now()
	ctx, stop := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer stop()

	// load calls p at about the rate. Each attempt asks answer for its error,
	// giving the seconds since the start and a random number below 1.
	load := func(ctx context.Context, p resilience.Policy, perSecond float64, answer func(at, luck float64) error) {
		calls.Go(func() {
			for ctx.Err() == nil {
				time.Sleep(time.Duration((0.2 + 1.6*rand.Float64()) / perSecond * float64(time.Second)))
				calls.Go(func() {
					_ = resilience.Do(ctx, func(context.Context) error {
						time.Sleep(40 * time.Millisecond)
						return answer(time.Since(start).Seconds(), rand.Float64())
					}, p)
				})
			}
		})
	}
	well := func(_, _ float64) error { return nil }
	failing := func(from, ramp float64, err error) func(at, luck float64) error {
		return func(at, luck float64) error {
			if luck < (at-from)/ramp {
				return err
			}
			return nil
		}
	}
	usual := func(more ...resilience.Policy) resilience.Policy {
		return resilience.MustNew(resilience.WithPolicies(timeout.New(2*time.Second), circuit.New(), bulkhead.New(32), retry.New()), resilience.WithPolicies(more...))
	}

	load(ctx, add(t, h, "payments", usual()), 12, failing(140, 70, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}))
	load(ctx, add(t, h, "accounts", standard.New("accounts", time.Second)), 6, func(at, _ float64) error {
		if at > 200 && at < 240 {
			return syscall.ECONNRESET
		}
		return nil
	})
	load(ctx, add(t, h, "search", fallback.Value(struct{}{}), usual(ratelimit.New(50, 10))), 3, well)
	add(t, h, "nightly-export", timeout.New(time.Minute))

	hosts := keyed.New(func(string) resilience.Policy { return usual() })
	webhooks := add(t, h, "webhooks", hosts)
	for i := range 30 {
		load(hosts.WithKey(ctx, fmt.Sprintf("https://shop-%02d.example.com:443", i)), webhooks, 0.2, well)
	}
	load(hosts.WithKey(ctx, "https://hooks.a-customer-with-a-very-long-name.example.org:8443"), webhooks, 1, failing(215, 1, io.ErrUnexpectedEOF))

	replicas := balance.New([]string{"https://10.0.0.7:8443", "https://10.0.0.8:8443", "https://10.0.0.9:8443"})
	secondRefuses := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		if time.Since(start) > 280*time.Second && replicas.Endpoint(ctx) == "https://10.0.0.8:8443" {
			return resilience.Result{Err: resilience.Mark(syscall.ECONNREFUSED, resilience.Verdict{Outcome: resilience.Failure, Retry: true})}
		}
		return next.Run(ctx)
	})
	load(ctx, add(t, h, "users", standard.New("users", time.Second, resilience.WithPolicies(replicas, secondRefuses))), 10, well)

	faults := chaos.New(chaos.WithErrors(0.2, io.ErrUnexpectedEOF))
	defer faults.Disable()
	load(ctx, add(t, h, "inventory", usual(faults)), 5, well)

	time.Sleep(255 * time.Second)
	faults.Enable(5 * time.Minute)
	time.Sleep(44 * time.Second)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}

// Package browser_test drives the page of resiliencedebug in Chromium.
package browser_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// patience bounds every wait. Nothing waits this long unless a test is failing.
const patience = 2 * time.Minute

// TestPage runs every test in one browser, which is slow to start.
func TestPage(t *testing.T) {
	browser := startChromium(t)
	for name, test := range map[string]func(*testing.T, *tab){
		"refreshes and keeps the reader's place":  testRefresh,
		"searches 10,000 keys":                    testSearch,
		"controls":                                testControls,
		"refuses another origin's form":           testCrossOrigin,
		"shows markup as text":                    testMarkup,
		"says when it is out of date":             testLostContact,
		"holds still under a half-filled form":    testHalfFilledForm,
		"keeps a controlled key in view":          testControlledKey,
		"says that a key has gone":                testKeyThatHasGone,
		"shows a refused settings file":           testRefusedSettings,
		"steers a fleet's breaker":                testFleet,
		"works behind a proxy with a path prefix": testProxy,
		"fits every screen":                       testLayout,
	} {
		t.Run(name, func(t *testing.T) { test(t, newTab(t, browser)) })
	}
}

func startChromium(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	if err != nil {
		const advice = "chromium is not on PATH; on Debian, apt-get install chromium"
		if os.Getenv("CI") == "true" {
			t.Fatal(advice)
		}
		t.Skip(advice)
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(),
		chromedp.ExecPath(path), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it starts no other way
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-background-timer-throttling", true), chromedp.Flag("disable-dev-shm-usage", true),
		chromedp.WSURLReadTimeout(patience),
	)
	t.Cleanup(stop)
	browser, quit := chromedp.NewContext(allocator)
	t.Cleanup(quit)
	if err := chromedp.Do(browser); err != nil {
		t.Fatal(err)
	}
	return browser
}

// A tab accepts dialogs, and fails its test on an exception or a breach of the
// page's content security policy.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	dialogs []string
	dismiss bool
}

func newTab(t *testing.T, browser context.Context) *tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, cancel := context.WithTimeout(ctx, patience)
	b := &tab{t: t, ctx: ctx}
	console, dialogs := chromedp.Console(ctx), chromedp.Events(ctx, page.JavascriptDialogOpening)
	var listeners sync.WaitGroup
	t.Cleanup(func() { closeTab(); cancel(); listeners.Wait() })
	listeners.Go(func() {
		for m, err := range console {
			if err == nil && (m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy")) {
				t.Errorf("console: %s", m.Text)
			}
		}
	})
	listeners.Go(func() {
		for dialog, err := range dialogs {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.dialogs = append(b.dialogs, dialog.Message)
			accept := !b.dismiss
			b.mu.Unlock()
			_, _ = chromedp.Call(ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: accept})
		}
	})
	return b
}

func (b *tab) dismissDialogs(dismiss bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dismiss = dismiss
}

func (b *tab) seenDialogs() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.dialogs, "\n")
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return v
}

// open serves h under a prefix that is stripped, as behind a proxy, and goes there.
func (b *tab) open(h http.Handler) (url string) {
	b.t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", h))
	server := httptest.NewServer(mux)
	b.t.Cleanup(server.Close)
	url = server.URL + "/admin/resilience"
	b.do(chromedp.EmulateViewport(1280, 2000), chromedp.Navigate(url))
	return url
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// eval runs JavaScript in the page.
func (b *tab) eval(script string) {
	b.t.Helper()
	run(b, chromedp.Evaluate[chromedp.Void](script, chromedp.EvalAwaitPromise))
}

// refresh saves waiting for the page's own timer, and returns when the page is fresh.
func (b *tab) refresh() {
	b.t.Helper()
	b.eval(`(async () => { const asked = Date.now(); do await refresh(); while (shownAt < asked) })()`)
}

// unmoved checks that change leaves the element at the same place on the screen.
func (b *tab) unmoved(selector string, change func()) {
	b.t.Helper()
	top := chromedp.Evaluate[float64](fmt.Sprintf(`document.querySelector(%q).getBoundingClientRect().top`, selector))
	before := run(b, top)
	change()
	if after := run(b, top); math.Abs(after-before) > 2 {
		b.t.Errorf("%s moved from %v to %v", selector, before, after)
	}
}

// expect checks a JavaScript condition.
func (b *tab) expect(condition string) {
	b.t.Helper()
	if !run(b, chromedp.Evaluate[bool](condition, chromedp.EvalAwaitPromise)) {
		b.t.Errorf("not true: %s", condition)
	}
}

// eventually is expect for the tab's title and the like, which a slow refresh on a
// busy machine changes for a moment.
func (b *tab) eventually(condition string) {
	b.t.Helper()
	until(b.t, condition, func() bool { return run(b, chromedp.Evaluate[bool](condition)) })
}

// await waits until the first element that matches the selector shows the text.
func (b *tab) await(selector, text string) {
	b.t.Helper()
	const shows = `(selector, text) => { const e = document.querySelector(selector); return e?.checkVisibility() && e.innerText.includes(text) }`
	if _, err := chromedp.Run(b.ctx, chromedp.PollFunction[bool](shows, chromedp.WithPollingArgs(selector, text),
		chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(patience/2))); err != nil {
		b.t.Fatalf("waiting for %q in %s: %v\n%s", text, selector, err, run(b, chromedp.Evaluate[string]("document.body.innerText")))
	}
}

package browser_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencedebug"
)

func newPage() *resiliencedebug.Handler {
	return resiliencedebug.New(resiliencedebug.WithControls(slog.New(slog.DiscardHandler)))
}

func add(t *testing.T, h *resiliencedebug.Handler, name string, policies ...resilience.Policy) *resilience.Pipeline {
	p, err := h.Add(name, resilience.MustNew(resilience.WithPolicies(policies...)))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func call(ctx context.Context, p resilience.Policy, n int, err error) {
	for range n {
		_ = resilience.Do(ctx, func(context.Context) error { return err }, p)
	}
}

// newBreaker stays open for as long as a test can take.
func newBreaker() *circuit.Breaker { return circuit.New(circuit.WithResetTimeout(10 * time.Minute)) }

func newBreakers() *keyed.Set[string] {
	return keyed.New(func(string) resilience.Policy { return newBreaker() })
}

const cards = `[...document.querySelectorAll("article")].map(a => a.dataset.name + ":" + a.querySelector("details").open).join()`

func testRefresh(t *testing.T, b *tab) {
	h := newPage()
	add(t, h, "accounts", newBreaker())
	payments := add(t, h, "payments", newBreaker())
	b.open(h)
	b.await("h1", "No trouble in 2 pipelines")

	add(t, h, "late")
	call(t.Context(), payments, 5, io.EOF)
	b.await("article", "Circuit open") // by the page's own timer
	b.expect(cards + ` === "payments:true,accounts:false,late:false"`)
	b.eventually(`document.title.startsWith("(1) payments failing")`)
	b.expect(`document.querySelector("path.failed").getBBox().height > 0`)
}

func testHalfFilledForm(t *testing.T, b *tab) {
	h, accounts, payments := newPage(), newBreaker(), newBreaker()
	add(t, h, "accounts", accounts)
	add(t, h, "payments", payments)
	payments.ForceOpen()
	b.open(h)
	const menu = `[data-name=payments] select`
	b.do(chromedp.EmulateViewport(375, 740), chromedp.SendKeys(chromedp.CSS(menu), "for 24"))

	for _, change := range []func(){payments.Reset, accounts.ForceOpen, accounts.Reset} {
		b.unmoved(menu, func() { change(); b.refresh() })
		b.expect(`document.activeElement.value === "24h" && document.activeElement.checkVisibility()`)
		b.expect(cards + `.startsWith("payments:true")`)
	}
	b.click("#sort")
	b.await("article", "accounts")
	b.expect(`scrollY === 0 && document.getElementById("sort").hidden`)

	// A reader who has only scrolled keeps their place too.
	for i := range 8 {
		add(t, h, fmt.Sprint("service-", i))
	}
	b.refresh()
	b.eval(`document.querySelector("[data-name=service-3]").scrollIntoView()`)
	b.unmoved("[data-name=service-4]", func() { payments.ForceOpen(); accounts.ForceOpen(); b.refresh() })
}

func testControlledKey(t *testing.T, b *tab) {
	h, set := newPage(), newBreakers()
	add(t, h, "accounts", newBreaker())
	p := add(t, h, "tenants", set)
	for i := range 30 {
		call(set.WithKey(t.Context(), fmt.Sprint("tenant-", i)), p, 1, nil)
	}
	breaker, _ := set.Get("tenant-9")
	breaker.(*circuit.Breaker).ForceOpen()
	b.open(h)
	b.do(chromedp.EmulateViewport(375, 740))
	const key, reset = `[data-key=tenant-9]`, `[data-key=tenant-9] [value=reset]`
	b.click(key + " summary")
	b.eval(`document.querySelector("` + reset + `").scrollIntoView({block: "center"})`)

	b.unmoved(reset, func() {
		b.click(reset)
		b.await(key+" output", "Done: reset.")
		b.await(key+" .state", "closed")
	})
	b.unmoved(reset, func() { // it is no longer among the worst 20
		for i := 10; i < 30; i++ {
			call(set.WithKey(t.Context(), fmt.Sprint("tenant-", i)), p, 5, io.EOF)
		}
		b.refresh()
	})
	b.expect(`document.activeElement.value === "reset" && !document.querySelector(".gone")`)
	b.expect(`{ const box = document.activeElement.getBoundingClientRect(); document.elementFromPoint(box.x + 5, box.y + 5) === document.activeElement }`)
	b.screenshot("control-narrow.png")
}

func testKeyThatHasGone(t *testing.T, b *tab) {
	h, set := newPage(), newBreakers()
	call(set.WithKey(t.Context(), "old"), add(t, h, "tenants", set), 1, nil)
	b.open(h)
	b.do(chromedp.EmulateViewport(375, 740))
	b.click(".key summary")
	others := newBreakers()
	call(others.WithKey(t.Context(), "new"), add(t, h, "tenants", others), 1, nil)
	b.refresh()
	b.await(".key.gone", "old")

	// The notice's timer is caught, so that the test need not wait for it.
	b.eval(`const set = setTimeout; window.setTimeout = (f, ms, ...rest) => ms === noticeMillis ? void (window.later = f) : set(f, ms, ...rest); 0`)
	b.click(".gone [value=force_open]")
	b.await("#refused", "tenants, key old: nothing was done, because that policy has been evicted or replaced.")
	b.screenshot("gone-narrow.png")
	b.eval(`later()`)
	b.expect(`document.getElementById("refused").hidden`)

	b.click("#search input")
	b.refresh()
	b.expect(`!document.querySelector("[data-key=old]")`)
}

func testSearch(t *testing.T, b *tab) {
	h, set := newPage(), newBreakers()
	p := add(t, h, "tenants", set)
	for i := range 10_000 {
		call(set.WithKey(t.Context(), fmt.Sprint("tenant-", i)), p, 1, nil)
	}
	call(set.WithKey(t.Context(), "tenant-8123"), p, 5, io.EOF)
	b.open(h)
	b.await(".key", "tenant-8123")
	b.expect(`document.querySelectorAll("*").length < 2000`)

	b.do(chromedp.SendKeys(chromedp.CSS("#search input"), "4242"))
	b.await(".key", "tenant-4242")
	b.expect(`document.querySelectorAll(".key").length === 1 && location.search === "?q=4242"`)
}

func testControls(t *testing.T, b *tab) {
	h, breaker, faults := newPage(), newBreaker(), chaos.New()
	defer faults.Disable()
	add(t, h, "payments", breaker, faults)
	b.open(h)

	b.dismissDialogs(true)
	b.click("button[value=force_closed]")
	b.dismissDialogs(false)
	b.click("button[value=force_open]")
	b.await(".story", "Circuit forced open")
	b.expect(`!document.querySelector(".events").innerText.includes("force_closed")`)
	b.click("button[value=reset]")
	b.await("h1", "No trouble")
	b.click("button[value=enable_chaos]")
	b.await("h2", "REHEARSAL")

	if breaker.State() != circuit.Closed || !chaos.Rehearsing() {
		t.Errorf("the circuit is %v, and rehearsing is %v", breaker.State(), chaos.Rehearsing())
	}
	const want = "payments: force closed for 5m?\npayments: force open for 5m?\npayments: reset?\npayments: enable chaos for 5m?"
	if got := b.seenDialogs(); got != want {
		t.Errorf("asked:\n%s\nwant:\n%s", got, want)
	}
}

func testCrossOrigin(t *testing.T, b *tab) {
	h, breaker := newPage(), newBreaker()
	add(t, h, "payments", breaker)
	url := b.open(h)
	target := run(b, chromedp.Value(chromedp.CSS("input[name=target]")))
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<html><form method=post action=%q><input name=target value=%q><input name=for value=1h><button name=action value=force_open>Go`, url, target)
	}))
	defer other.Close()

	b.do(chromedp.Navigate(other.URL))
	response, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS("button")))
	if err != nil {
		t.Fatal(err)
	}
	if response.Status != http.StatusForbidden || breaker.State() != circuit.Closed {
		t.Errorf("status %d, and the circuit is %v", response.Status, breaker.State())
	}
}

func testMarkup(t *testing.T, b *tab) {
	const text = `"><img src=x onerror=alert(1)></script>&amp;`
	h, set := newPage(), newBreakers()
	p := add(t, h, text, set)
	b.open(h)
	b.await(".name", text)
	call(set.WithKey(t.Context(), text), p, 5, io.EOF)
	b.refresh()
	b.await(".key code", text)
	b.expect(`document.images.length === 0 && document.scripts.length === 1`)
}

func testLostContact(t *testing.T, b *tab) {
	h, breaker := newPage(), newBreaker()
	add(t, h, "payments", breaker)
	var instead atomic.Pointer[http.HandlerFunc]
	b.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if other := instead.Load(); other != nil {
			(*other)(w, r)
		} else {
			h.ServeHTTP(w, r)
		}
	}))
	b.do(chromedp.EmulateViewport(375, 740))
	login := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><h1>Sign in</h1>") }
	for _, fault := range []struct {
		answer http.HandlerFunc
		says   string
	}{
		{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "not answering"},
		{func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "not answering"},
		{func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "status 502"},
		{login, "a login page"},
	} {
		instead.Store(&fault.answer)
		b.eval(`void refresh()`)
		b.await("#lost", fault.says)
		b.expect(`document.title.includes("Out of date") && getComputedStyle(main).filter === "grayscale(1)"`)
		b.await("article", "payments")
		b.screenshot("stale-narrow.png")

		instead.Store(nil)
		b.refresh()
		b.eventually(`document.getElementById("lost").hidden && document.title === "Resilience"`)
	}

	instead.Store(new(http.HandlerFunc(login)))
	b.click("[value=force_open]")
	b.await("#refused", "may or may not have been done")
	b.expect(`document.querySelector("output").value === ""`)
}

package resiliencedebug_test

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencedebug"
)

func controlled(t testing.TB, policies ...resilience.Policy) (*resiliencedebug.Handler, *resilience.Pipeline, *bytes.Buffer) {
	log := new(bytes.Buffer)
	h := resiliencedebug.New(resiliencedebug.WithControls(slog.New(slog.NewTextHandler(log, nil))))
	return h, add(t, h, "db", policies...), log
}

// post sends the form, with headers given as names and values in turn.
func post(h http.Handler, form string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "http://admin.test/debug?q=d+b", strings.NewReader(form))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return serve(h, r)
}

func TestControlsActAndAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _, log := controlled(t, circuit.New(), chaos.New())
		for _, step := range []struct {
			policy       int
			form, status string
			wait         time.Duration
		}{
			{0, "action=force_open&for=5m", "forced open", 5*time.Minute - 1},
			{0, "action=reset", "closed", 0},
			{0, "action=force_closed&for=24h", "forced closed", 0},
			{0, "action=force_closed&for=1m", "closed", time.Minute},
			{1, "action=enable_chaos&for=1m", "off", time.Minute},
			{1, "action=enable_chaos&for=1h", "on", time.Minute},
			{1, "action=disable_chaos", "off", 0},
		} {
			log.Reset()
			w := post(h, step.form+"&target="+first(t, h).Policies[step.policy].Target, "Sec-Fetch-Site", "same-origin")
			testkit.Equal(t, "answer", []any{w.Code, w.Header().Get("Location")}, []any{http.StatusSeeOther, "?q=d+b"})
			time.Sleep(step.wait)
			testkit.Equal(t, step.form, first(t, h).Policies[step.policy].Status, step.status)
			action, _, _ := strings.Cut(step.form, "&")
			wantText(t, log.String(), "level=WARN", "event=resiliencedebug.control client=192.0.2.1:1234 pipeline=db "+action)
		}
		wantText(t, get(t, h, ""), "an operator used enable_chaos")
	})
}

func TestAControlReachesOnlyItsKeyEvenIfKeysAreHidden(t *testing.T) {
	set := breakers[apiKey]()
	h, p, log := controlled(t, set)
	call(set.WithKey(t.Context(), "hunter2"), 5, testkit.Fail, p)
	call(set.WithKey(t.Context(), "hunter3"), 1, testkit.Succeed, p)
	post(h, "action=force_closed&for=1h&target="+first(t, h).Keys.Listed[0].Policies[0].Target)

	for key, want := range map[apiKey]bool{"hunter2": true, "hunter3": false} {
		b, _ := set.Get(key)
		testkit.Equal(t, "forced", b.(*circuit.Breaker).Snapshot().Forced, want)
	}
	wantText(t, log.String(), "key=hidden")
}

// refusing is a breaker that cannot be forced, as one whose store is down.
type refusing struct{ *circuit.Breaker }

func (refusing) ForceClosedFor(time.Duration) error { return errors.New("no store") }

func TestMessageOfAControlsErrorIsOnlyLogged(t *testing.T) {
	h, _, log := controlled(t, refusing{circuit.New()})
	w := post(h, "action=force_closed&for=1m&target="+first(t, h).Policies[0].Target)
	testkit.Equal(t, "status", w.Code, http.StatusServiceUnavailable)
	wantText(t, w.Body.String(), "*errors.errorString", "log")
	wantText(t, log.String(), "control failed", "no store")
	if strings.Contains(w.Body.String()+get(t, h, ""), "no store") {
		t.Error("the message is shown")
	}
}

func TestBadControlsChangeNothingAndAreLogged(t *testing.T) {
	breaker := circuit.New()
	h, _, log := controlled(t, refusing{breaker})
	target := "target=" + first(t, h).Policies[0].Target
	good := target + "&action=force_open&for=1m"
	for _, tc := range []struct {
		form    string
		headers []string
		status  int
		text    string
	}{
		{good, []string{"Sec-Fetch-Site", "cross-site"}, http.StatusForbidden, "cross-origin"},
		{good, []string{"Sec-Fetch-Site", "same-site"}, http.StatusForbidden, "cross-origin"},
		{good, []string{"Origin", "http://other.test"}, http.StatusForbidden, "cross-origin"},
		{good + "&pad=" + strings.Repeat("x", 5000), nil, http.StatusBadRequest, "at most 4096 bytes"},
		{"target=gone&action=reset", nil, http.StatusNotFound, "no policy has that target"},
		{"action=reset", nil, http.StatusNotFound, "no policy has that target"},
		{target + "&action=enable_chaos&for=1m", nil, http.StatusBadRequest, "has no action"},
		{target + "&action=force_open", nil, http.StatusBadRequest, "positive duration"},
		{target + "&action=force_open&for=-1s", nil, http.StatusBadRequest, "positive duration"},
		{target + "&action=force_open&for=25h", nil, http.StatusBadRequest, "at most 24h"},
	} {
		log.Reset()
		w := post(h, tc.form, tc.headers...)
		testkit.Equal(t, tc.text, w.Code, tc.status)
		wantText(t, w.Body.String(), tc.text)
		wantText(t, log.String(), "control failed", tc.text)
	}
	get(t, h, good)
	testkit.Equal(t, "PUT", serve(h, httptest.NewRequest(http.MethodPut, "/?"+good, nil)).Code, http.StatusMethodNotAllowed)
	testkit.Equal(t, "format", serve(h, httptest.NewRequest(http.MethodGet, "/?format=xml", nil)).Code, http.StatusBadRequest)
	testkit.Equal(t, "forced", breaker.Snapshot().Forced, false)
}

// shared is a breaker of a fleet.
type shared struct {
	*circuit.Breaker
	reachable bool
}

func (s shared) StoreReachable() bool { return s.reachable }

func TestControlsSayHowFarTheyReach(t *testing.T) {
	h, _, _ := controlled(t, circuit.New(), shared{circuit.New(), true}, shared{circuit.New(), false})
	page := get(t, h, "")
	testkit.Equal(t, "warnings", []int{strings.Count(page, ">in every process of the fleet<"), strings.Count(page, ">in this process only")}, []int{1, 1})
}

func TestThePageIsReadOnlyByDefault(t *testing.T) {
	h, _ := watch(t, circuit.New(), chaos.New())
	testkit.Equal(t, "status", post(h, "action=reset").Code, http.StatusMethodNotAllowed)
	if page := get(t, h, "") + get(t, h, "format=json"); strings.Contains(page, `method="post"`) || strings.Contains(page, "force_open") {
		t.Error("the page offers controls")
	}
}

func FuzzControl(f *testing.F) {
	f.Add("action=force_open&for=1m")
	f.Add("action=force_open&for=9999999h&%zz")
	f.Fuzz(func(t *testing.T, form string) {
		breaker := circuit.New()
		h, _, log := controlled(t, breaker)
		w := post(h, "target="+first(t, h).Policies[0].Target+"&"+form)
		if w.Code != http.StatusSeeOther && breaker.Snapshot().Forced {
			t.Errorf("status %d, but the circuit is forced", w.Code)
		}
		testkit.Equal(t, "lines logged", strings.Count(log.String(), "\n"), 1)
	})
}

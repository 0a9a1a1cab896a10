package resiliencefleet

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

func FuzzParseEntry(f *testing.F) {
	f.Add("946684860251 forced_open 946684860251 946684800251000 0 -", uint32(5))
	f.Add("9007199254740991 open 0 1 9007199254740991 x y", uint32(0))
	f.Fuzz(func(t *testing.T, text string, offset uint32) {
		now := reading{946684800000 + int64(offset), time.Unix(1e9, 0)}
		e := parseEntry(text, now)
		if e == (entry{}) {
			return
		}
		if e.expires.Sub(now.local).Abs() > 3*longest || e.until.Sub(now.local).Abs() > 3*longest || e.wait < 0 || e.wait > 3*longest {
			t.Errorf("%q has a time out of range: %+v", text, e)
		}
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("a b", "a+b")
	f.Add("{a}:*", strings.Repeat("é", 100))
	f.Fuzz(func(t *testing.T, a, b string) {
		if e := escape(a); strings.ContainsAny(e, ":{} *?[\r\n") || len(e) > maxEscaped || a != b && e == escape(b) {
			t.Errorf("%q and %q become %q and %q", a, b, e, escape(b))
		}
	})
}

func TestRegistryForgetsWhatIsDropped(t *testing.T) {
	var r registry[[64]byte]
	kept := new([64]byte)
	r.add("kept", kept)
	for _, name := range []string{"kept", "dropped", "dropped"} {
		r.add(name, new([64]byte))
	}
	size := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.byName) + len(r.byName["kept"])
	}
	for deadline := time.Now().Add(time.Minute); size() > 2; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("names were not dropped")
		}
	}
	if got := r.named("kept"); len(got) != 1 || got[0] != kept {
		t.Errorf("got %v, want only the one that is in use", got)
	}
}

func TestSharesAreBoundedAndForgettingRefillsNone(t *testing.T) {
	all, since := shares{byName: map[string]*share{}}, time.Now().Add(-time.Hour)
	p := part{quota{rate: 0.01, burst: 10}, 1}
	take := func(name string) (taken bool) {
		all.with(name, since, func(s *share) { taken = s.take(time.Now(), 10, p) })
		return taken
	}
	if !take("first") || take("first") {
		t.Error("want one burst")
	}
	for i := range maxShares {
		take(strconv.Itoa(i))
	}
	if len(all.byName) > maxShares || take("first") {
		t.Errorf("%d shares, or the first was refilled", len(all.byName))
	}
}

package resiliencehttp_test

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

func keyOf(t *testing.T, u *url.URL) (key string) {
	t.Helper()
	rt := over(newStub(answer(200, "")), nil, resiliencehttp.WithPerHost(func(host string) resilience.Policy {
		key = host
		return chain()
	}))
	wantReply(t, rt, &http.Request{URL: u}, 200, "")
	return key
}

func TestHostsAreNormalised(t *testing.T) {
	for want, urls := range map[string][]string{
		"https://a.test:443":       {"https://a.test", "HTTPS://A.Test:443/", "https://a.test.:/", "https://u:p@a.test:0443/x?y#z"},
		"http://a.test:80":         {"http://a.test", "http://a.test:80"},
		"http://a.test:443":        {"http://a.test:443"},
		"http://a.test:0":          {"http://a.test:00"},
		"http://[::1]:80":          {"http://[::1]", "http://[0:0:0:0:0:0:0:1]:80"},
		"http://[fe80::a%Eth0]:80": {"http://[FE80::A%25Eth0]"},
		"http://127.0.0.1:80":      {"http://127.0.0.1", "http://[::ffff:127.0.0.1]"},
		"unix://db":                {"unix://db/x"},

		"http://" + strings.Repeat("a", 293): {"http://" + strings.Repeat("a", 1<<16)},
	} {
		for _, raw := range urls {
			testkit.Equal(t, "key", keyOf(t, get(t, raw).URL), want)
		}
	}
}

func FuzzHostKey(f *testing.F) {
	for _, host := range []string{"", "a.test", "A.test.:080", "[::1]", "[::FFFF:1.2.3.4]:1", "[", "a:b:c", "é.test", "\xff"} {
		f.Add(host)
	}
	f.Fuzz(func(t *testing.T, host string) {
		key := keyOf(t, &url.URL{Scheme: "https", Host: host})
		if len(key) > 300 {
			t.Fatalf("the key has %d bytes", len(key))
		}
		decorated := &url.URL{Scheme: "HTTPS", Host: host, User: url.UserPassword("u", "p"), Path: "/x", RawQuery: "y"}
		testkit.Equal(t, "with more than a host", keyOf(t, decorated), key)
		if keyOf(t, &url.URL{Scheme: "http", Host: host}) == key {
			t.Errorf("http and https share %q", key)
		}
		u := &url.URL{Scheme: "https", Host: host}
		plain := len(host) == utf8.RuneCountInString(host) && utf8.ValidString(host) && !strings.ContainsAny(u.Hostname(), ":[]")
		if plain {
			testkit.Equal(t, "in capitals", keyOf(t, &url.URL{Scheme: "https", Host: strings.ToUpper(host)}), key)
		}
		if plain && !strings.Contains(host, ":") {
			testkit.Equal(t, "with the default port", keyOf(t, &url.URL{Scheme: "https", Host: host + ":443"}), key)
		}
	})
}

func TestOneDeadHostDoesNotCutOffTheOthers(t *testing.T) {
	dead, alive := protocol(1).serve(t, answer(500, "")), protocol(1).serve(t, answer(200, "ok"))
	rt := resiliencehttp.NewClient(resiliencehttp.WithBase(dead.base)).Transport.(*resiliencehttp.Transport)
	for range 5 {
		wantReply(t, rt, get(t, dead.URL), 500, "")
	}
	_ = wantError(t, rt, get(t, dead.URL), circuit.ErrOpen)
	wantReply(t, rt, get(t, alive.URL), 200, "ok")

	p, _ := rt.Hosts().Get(dead.URL)
	p.(resilience.Composite).Policies()[1].(*circuit.Breaker).Reset()
	wantReply(t, rt, get(t, dead.URL), 500, "")
}

func TestClientRetriesAndTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resiliencehttp.NewClient(resiliencehttp.WithBase(newStub(answer(503, ""), answer(503, ""), answer(200, "ok"), hang))).Transport
		wantReply(t, rt, get(t, nowhere), 200, "ok")
		start := time.Now()
		_ = wantError(t, rt, get(t, nowhere), timeout.ErrExceeded, context.DeadlineExceeded)
		testkit.Equal(t, "fake time", time.Since(start), 30*time.Second)
	})
}

func sumOfGauges(p resilience.Policy, name string) (sum int64) {
	if r, ok := p.(resilience.GaugeReporter); ok {
		for _, g := range r.Gauges() {
			if g.Name == name {
				sum += g.Value
			}
		}
	}
	if c, ok := p.(resilience.Composite); ok {
		for _, inner := range c.Policies() {
			sum += sumOfGauges(inner, name)
		}
	}
	return sum
}

func TestWrapperReachesTheClientsPerHostPolicies(t *testing.T) {
	for _, choose := range (options{nil, resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return nil })}) {
		var walked *resilience.Pipeline
		rec := new(testkit.Recorder)
		rt := resiliencehttp.NewClient(choose, resiliencehttp.WithBase(newStub(answer(200, "unread"))),
			resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
				walked = p
				return rec.Around(p), nil
			})).Transport
		open(t, rt, get(t, "http://a.test"))
		open(t, rt, get(t, "http://b.test"))
		testkit.Equal(t, "hosts", sumOfGauges(walked, keyed.GaugeUsage), 2)
		testkit.Equal(t, "in flight", sumOfGauges(walked, bulkhead.GaugeInFlight), 2)
		testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{success, success})
	}
}

func TestPerHostPoliciesRunInsideTheTransportsAndAreBounded(t *testing.T) {
	rec := new(testkit.Recorder)
	rt := over(newStub(answer(500, "")), rec.Around(), resiliencehttp.WithPerHost(func(string) resilience.Policy {
		return circuit.New(circuit.WithFailureThreshold(1))
	}, keyed.WithMaxKeys(1)))
	wantReply(t, rt, get(t, "http://a.test"), 500, "")
	_ = wantError(t, rt, get(t, "http://b.test"), keyed.ErrFull)
	testkit.Equal(t, "events", rec.Names(), []string{circuit.EventOpened, keyed.EventRejected})
}

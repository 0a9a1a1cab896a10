package resiliencehttp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

// logical is a name on httptest's certificate. Nothing resolves it.
const logical = "users.example.com"

// inOrder sends the requests for logical to the first of the origins that works.
func inOrder(origins ...string) resiliencehttp.Option {
	return resiliencehttp.WithBalancer(logical, balance.New(origins, balance.WithFailover()))
}

// eachWire runs test with a way to start servers, and the base that trusts them.
func eachWire(t *testing.T, test func(t *testing.T, start func(http.HandlerFunc) *httptest.Server, base *http.Transport)) {
	for name, wire := range map[string]struct{ tls, h2 bool }{"HTTP1": {}, "TLS": {tls: true}, "HTTP2": {true, true}} {
		t.Run(name, func(t *testing.T) {
			start := func(h http.HandlerFunc) *httptest.Server {
				s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					testkit.Equal(t, "HTTP/2", r.ProtoMajor == 2, wire.h2)
					h(w, r)
				}))
				if s.Config.ErrorLog, s.EnableHTTP2 = quiet, wire.h2; wire.tls {
					s.StartTLS()
				} else {
					s.Start()
				}
				t.Cleanup(func() { kill(s) })
				return s
			}
			test(t, start, start(echo).Client().Transport.(*http.Transport))
		})
	}
}

// kill ends s as a crash does, without waiting for its requests.
func kill(s *httptest.Server) { s.Config.Close(); s.Listener.Close() }

func TestReplicaKilledUnderLoadLosesNoReadAndRepeatsNoWrite(t *testing.T) {
	eachWire(t, func(t *testing.T, start func(http.HandlerFunc) *httptest.Server, base *http.Transport) {
		const workers, each = 8, 40
		var applied [workers * each]atomic.Int32
		var atVictim atomic.Int32
		apply := func(_ http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); len(body) > 0 {
				id, _ := strconv.Atoi(string(body))
				applied[id].Add(1)
			}
		}
		var victim atomic.Pointer[httptest.Server]
		victim.Store(start(func(w http.ResponseWriter, r *http.Request) {
			if apply(w, r); atVictim.Add(1) == each {
				kill(victim.Load())
			}
		}))
		rt := over(base, standard.New("users", time.Minute), unknownOutcomes, inOrder(victim.Load().URL, start(apply).URL, start(apply).URL))
		defer rt.CloseIdleConnections()

		var unknown atomic.Int32
		var load sync.WaitGroup
		for worker := range workers {
			load.Go(func() {
				for id := worker * each; id < (worker+1)*each; id++ {
					req, want := get(t, "https://"+logical), int32(0)
					if id%2 == 0 {
						req, want = request(t, "POST", "https://"+logical, strings.NewReader(strconv.Itoa(id))), 1
					}
					got, err := send(rt, req)
					if times := applied[id].Load(); errors.Is(err, resilience.ErrOutcomeUnknown) && times <= 1 {
						unknown.Add(1)
					} else if got.Code != http.StatusOK || times != want {
						t.Errorf("%s was applied %d times, and got %v, %v", req.Method, times, got, err)
					}
				}
			})
		}
		load.Wait()
		if atVictim.Load() < each || unknown.Load() > 2*workers {
			t.Errorf("the victim got %d requests, and %d writes are unknown", atVictim.Load(), unknown.Load())
		}
	})
}

func TestWriteMovesToAnotherReplicaOnlyIfItWasNotSent(t *testing.T) {
	eachWire(t, func(t *testing.T, start func(http.HandlerFunc) *httptest.Server, base *http.Transport) {
		spare := newStub(echo)
		good, dead, drops := start(spare.ServeHTTP), start(echo), start(abort)
		kill(dead)
		wantReply(t, over(base, retryAtOnce(), inOrder(dead.URL, good.URL)), post(t, "https://"+logical), 200, "pay")
		rt := over(base, retryAtOnce(), unknownOutcomes, inOrder(drops.URL, good.URL))
		_ = wantError(t, rt, post(t, "https://"+logical), resilience.ErrOutcomeUnknown)
		testkit.Equal(t, "writes at the spare", spare.requests.Load(), 1)
	})
}

func TestAddressKeepsTheLogicalNameAndANamedOriginDoesNot(t *testing.T) {
	eachWire(t, func(t *testing.T, start func(http.HandlerFunc) *httptest.Server, base *http.Transport) {
		s := start(func(w http.ResponseWriter, r *http.Request) {
			if fmt.Fprint(w, r.Host, r.URL); r.TLS != nil {
				fmt.Fprint(w, " ", r.TLS.ServerName)
			}
		})
		base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
		}
		scheme, _, _ := strings.Cut(s.URL, ":")
		for _, tt := range []struct{ origin, callersHost, host, serverName string }{
			{s.URL + "/", "", logical, logical},
			{s.URL, "chosen.test", "chosen.test", logical},
			{scheme + "://east.example.com:8443", "", "east.example.com:8443", "east.example.com"},
			{scheme + "://east.example.com", "chosen.test", "chosen.test", "east.example.com"},
		} {
			req, want := get(t, "http://"+logical+"/a?b=c"), tt.host+"/a?b=c"
			if tt.callersHost != "" {
				req.Host = tt.callersHost
			}
			if scheme == "https" {
				want += " " + tt.serverName
			}
			wantReply(t, over(base, chain(), inOrder(tt.origin)), req, 200, want)
			testkit.Equal(t, "the caller's URL", req.URL.String(), "http://"+logical+"/a?b=c")
		}
	})
}

func TestCertificateOfAnAddressIsCheckedForEachLogicalName(t *testing.T) {
	s := protocol(2).serve(t, answer(200, "ok"))
	rt := s.transport(chain(), inOrder(s.URL), resiliencehttp.WithBalancer("other.test", balance.New([]string{s.URL})))
	wantReply(t, rt, get(t, "https://"+logical), 200, "ok")
	wantMessage(t, wantError(t, rt, get(t, "https://other.test")), "not other.test")

	s.base.TLSClientConfig.ServerName = logical // the user's own choice stands
	wantReply(t, s.transport(chain(), resiliencehttp.WithBalancer("other.test", balance.New([]string{s.URL}))), get(t, "https://other.test"), 200, "ok")
}

func TestBaseThatSpeaksHTTP2ByDefaultStillDoesToAnAddress(t *testing.T) {
	s, base := protocol(2).serve(t, answer(200, "ok")), new(http.Transport)
	base.CloseIdleConnections() // which sets it up for HTTP/2, as a first request would
	base.TLSClientConfig.RootCAs = s.base.TLSClientConfig.RootCAs
	wantReply(t, over(base, chain(), inOrder(s.URL)), get(t, "https://"+logical), 200, "ok")
}

func TestReplicaWithABadCertificateIsPassedOver(t *testing.T) {
	good := protocol(2).serve(t, echo)
	bad := serveTLS(t, nil)
	forged := bad.TLS.Certificates[0]
	forged.Certificate = [][]byte{append([]byte(nil), forged.Certificate[0]...)}
	forged.Certificate[0][len(forged.Certificate[0])-1]++ // in its signature
	bad = serveTLS(t, &tls.Config{Certificates: []tls.Certificate{forged}})
	wantMessage(t, wantError(t, good.transport(chain(), inOrder(bad.URL)), post(t, "https://"+logical)), "certificate")
	wantReply(t, good.transport(retryAtOnce(), inOrder(bad.URL, good.URL)), post(t, "https://"+logical), 200, "pay")
}

func sayOrigin(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Host) }

func TestBalancedHostMatchesInAnySpellingAndAPortNarrowsIt(t *testing.T) {
	to := func(host, origin string) resiliencehttp.Option {
		return resiliencehttp.WithBalancer(host, balance.New([]string{"http://" + origin}))
	}
	rt := over(newStub(sayOrigin), chain(), to("Users.test", "any.test"), to("users.test:443", "secure.test"), to("[::1]:81", "six.test"),
		resiliencehttp.WithRequestPolicy(func(*http.Request) resilience.Policy { return chain() }))
	for url, want := range map[string]string{
		"http://users.test": "any.test", "https://USERS.test.:8443": "any.test", "https://users.test": "secure.test",
		"http://[0::1]:81": "six.test", "http://[::1]": "[::1]", "http://eu.users.test": "eu.users.test",
	} {
		wantReply(t, rt, get(t, url), 200, want)
	}
}

func TestRelativeRedirectStaysBalancedUnderOneHostsPolicies(t *testing.T) {
	client := resiliencehttp.NewAdaptiveClient(inOrder("http://a.test", "http://b.test"),
		resiliencehttp.WithBase(newStub(answer(302, "", "Location", "/moved"), answer(503, ""), sayOrigin)))
	wantReply(t, roundTripFunc(client.Do), get(t, "http://"+logical), 200, "b.test")
	hosts := client.Transport.(*resiliencehttp.Transport).Hosts()
	_, ok := hosts.Get("http://" + logical + ":80")
	testkit.Equal(t, "only the logical host", ok && len(hosts.Policies()) == 1, true)
}

func TestStreamsLeaveAReplicaThatStallsInMidBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := protocol(2).bubbled(t, func(w http.ResponseWriter, r *http.Request) {
			if tick(2)(w, r); r.Host == "stalls.test" {
				hang(w, r)
			}
		})
		rt := over(base, standard.New("users", 5*time.Second), streaming, inOrder("http://stalls.test", "http://good.test"))
		_ = wantError(t, rt, get(t, "http://"+logical), timeout.ErrExceeded)
		wantReply(t, rt, get(t, "http://"+logical), 200, "..")
	})
}

func TestEndpointThatIsNoOriginFailsClearlyAndShowsNoSecret(t *testing.T) {
	for _, endpoint := range []string{
		"", "10.0.0.7:8443", "hunter2", "ftp://a.test", "https://", "https://a.test:99999", "https://me:hunter2@a.test",
		"https://me:hunter2/@a.test", "https://a.test/hunter2", "https://a.test?key=hunter2", "https://a.test#hunter2",
	} {
		var logged strings.Builder
		logger := resiliencehttp.WithLogger(slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug})))
		base, body := newStub(echo), trackText("pay")
		err := wantError(t, over(base, chain(), inOrder(endpoint)), request(t, "POST", "https://"+logical, body))
		wantMessage(t, err, "an endpoint is not an origin")
		testkit.Equal(t, "closes", body.closes.Load(), 1)

		wantReply(t, over(base, retryAtOnce(), logger, inOrder(endpoint, "https://good.test")), post(t, "https://"+logical), 200, "pay")
		testkit.Equal(t, "requests", base.requests.Load(), 1)
		if all := err.Error() + logged.String(); strings.Contains(all, "hunter2") || !strings.Contains(logged.String(), "not an origin") {
			t.Errorf("%q gives %s", endpoint, all)
		}
	}
}

func TestBadArgumentsToWithBalancerAreReported(t *testing.T) {
	b := balance.New([]string{"https://a.test"})
	for _, host := range []string{"", ":80", "https://users.test", "users.test/hunter2", "me:hunter2@users.test", "users.test:hunter2"} {
		err := over(newStub(echo), chain(), resiliencehttp.WithBalancer(host, b)).Err()
		wantMessage(t, err, "WithBalancer(host): must be a name and optional port")
		testkit.Equal(t, "has the secret", strings.Contains(err.Error(), "hunter2"), false)
	}
	wantMessage(t, over(newStub(echo), chain(), resiliencehttp.WithBalancer(logical, nil)).Err(), "WithBalancer(nil)")
	wantMessage(t, over(newStub(echo), chain(), inOrder()).Err(), "the list of endpoints is empty")
	wantMessage(t, over(newStub(echo), chain(), inOrder("a"), inOrder("b")).Err(), "must be given once for a host")
}

func TestWrapperReachesTheBalancers(t *testing.T) {
	b, found := balance.New([]string{"https://a.test"}), false
	over(newStub(echo), chain(), resiliencehttp.WithBalancer(logical, b),
		resiliencehttp.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
			for node := range resilience.Walk(p) {
				found = found || node.Policy == resilience.Policy(b)
			}
			return p, nil
		}))
	testkit.Equal(t, "found", found, true)
}

package resiliencehttp_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

func reverseProxy(backend *server, rt http.RoundTripper) *httputil.ReverseProxy {
	target, _ := url.Parse(backend.URL)
	return &httputil.ReverseProxy{Transport: rt, ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
}

func TestErrorReadingTheRequestsBodyIsInconclusive(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		// It looks like a failed dial of ours, which would be retried.
		cause := &net.OpError{Op: "dial", Err: testkit.ErrBoom}
		broken := func() (io.ReadCloser, error) {
			return io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(cause))), nil
		}
		s, rec := p.serve(t, hang), new(testkit.Recorder)
		req := request(t, "PUT", s.URL, nil)
		req.Body, _ = broken()
		req.GetBody = broken
		_ = wantError(t, s.transport(chain(retryAtOnce(), rec)), req, cause)
		testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{inconclusive})
	})
}

func TestUploadsThatBreakOnTheUploadersSideDoNotTripAProxy(t *testing.T) {
	for name, breakOff := range map[string]func(net.Conn){
		"hangs up":      func(c net.Conn) { c.Close() },
		"sends garbage": func(c net.Conn) { fmt.Fprint(c, "not a chunk\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, p protocol) {
				arrived, proxied := make(chan struct{}), make(chan struct{})
				backend := p.serve(t, func(w http.ResponseWriter, r *http.Request) { arrived <- struct{}{}; hang(w, r) })
				b := circuit.New()
				proxy := reverseProxy(backend, backend.transport(chain(b, retryAtOnce())))
				front := protocol(1).serve(t, func(w http.ResponseWriter, r *http.Request) {
					defer func() { proxied <- struct{}{} }()
					proxy.ServeHTTP(w, r)
				})
				for range 5 {
					conn, err := net.Dial("tcp", front.Listener.Addr().String())
					if err != nil {
						t.Fatal(err)
					}
					fmt.Fprint(conn, "PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nstart\r\n")
					<-arrived
					breakOff(conn)
					<-proxied
					conn.Close()
				}
				testkit.Equal(t, "state", b.State(), circuit.Closed)
				testkit.Equal(t, "requests", backend.requests.Load(), 5)
			})
		})
	}
}

func TestTimeoutBlamesWhoeverStalledAnUpload(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, finished := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				want := inconclusive
				pr, pw := io.Pipe()
				if finished {
					want = finalFailure
					pw.Close()
				}
				rec := new(testkit.Recorder)
				rt := over(p.bubbled(t, hang), rec.Around(timeout.New(time.Second)))
				req := request(t, "PUT", nowhere, pr)
				_ = wantError(t, rt, req, timeout.ErrExceeded)
				testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{want})
			})
		}
	})
}

func TestServerThatBreaksOffAnUploadIsAFailure(t *testing.T) {
	pr, _ := io.Pipe()
	s, rec := protocol(2).serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), new(testkit.Recorder)
	_ = wantError(t, s.transport(rec), request(t, "PUT", s.URL, pr))
	testkit.Equal(t, "verdicts", rec.Verdicts(), verdicts{finalFailure})
}

func TestBodiesThatNetHTTPRecognisesAreNotWrapped(t *testing.T) {
	for _, body := range []io.Reader{nil, http.NoBody, strings.NewReader("a"), bytes.NewReader([]byte("a")), bytes.NewBufferString("a")} {
		req := request(t, "PUT", nowhere, body)
		base := roundTripFunc(func(out *http.Request) (*http.Response, error) {
			if out.Body != req.Body {
				t.Errorf("%T was sent as %T", body, out.Body)
			}
			return httptest.NewRecorder().Result(), nil
		})
		wantReply(t, over(base, chain()), req, 200, "")
	}
}

func TestTrailersFilledInWhileTheBodyIsReadArrive(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := p.serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"Echo", r.Trailer.Get("Sum"))
		})
		pr, pw := io.Pipe()
		req := request(t, "PUT", s.URL, pr)
		req.Trailer = http.Header{"Sum": nil}
		go func() {
			// The first byte is read before the headers are written.
			_, _ = io.WriteString(pw, "payload")
			req.Trailer.Set("Sum", "7")
			pw.Close()
		}()
		resp := open(t, s.transport(chain()), req)
		_, _ = io.Copy(io.Discard, resp.Body)
		testkit.Equal(t, "trailer", resp.Trailer.Get("Echo"), "7")
	})
}

func TestBodyShorterThanItsLengthIsTheRequestsFault(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := p.serve(t, reset)
		for _, body := range []io.Reader{strings.NewReader("abc"), trackText("abc")} {
			var rec testkit.Recorder
			req := request(t, http.MethodPut, s.URL, body)
			req.ContentLength = 10
			_ = wantError(t, s.transport(rec.Around()), req)
			testkit.Equal(t, "verdicts", rec.Verdicts(), []resilience.Verdict{{Outcome: resilience.Inconclusive}})
		}
	})
}

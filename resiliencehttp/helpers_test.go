package resiliencehttp_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/retry"
)

// nowhere is the URL of requests that a stub answers. Nothing dials it.
const nowhere = "http://service.test/"

var quiet = log.New(io.Discard, "", 0)

// A protocol is the major version of HTTP that a server speaks.
type protocol int

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, 1) })
	t.Run("HTTP2", func(t *testing.T) { test(t, 2) })
}

// A server is a real one on loopback, with a base transport that trusts it.
type server struct {
	*httptest.Server
	*stub
	base  *http.Transport
	conns atomic.Int32
}

// serve runs the handlers in the order that a stub does.
func (p protocol) serve(t testing.TB, handlers ...http.HandlerFunc) *server {
	s := &server{stub: newStub(handlers...)}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		testkit.Equal(t, "protocol", protocol(r.ProtoMajor), p)
		s.next()(w, r)
	}))
	s.Config.ErrorLog = quiet
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.conns.Add(1)
		}
	}
	if s.EnableHTTP2 = p == 2; s.EnableHTTP2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	s.base = s.Client().Transport.(*http.Transport)
	t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
	return s
}

func (s *server) transport(p resilience.Policy, opts ...resiliencehttp.Option) *resiliencehttp.Transport {
	return over(s.base, p, opts...)
}

func over(base http.RoundTripper, p resilience.Policy, opts ...resiliencehttp.Option) *resiliencehttp.Transport {
	return resiliencehttp.NewTransport(p, append(opts, resiliencehttp.WithBase(base))...)
}

// answer reads the request, and replies with the status, the body, and pairs of
// header names and values.
func answer(code int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Body != nil {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

// reset reads the request and then resets the connection, or the HTTP/2 stream.
func reset(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	_ = conn.(*net.TCPConn).SetLinger(0)
	conn.Close()
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// stream sends the status and "head", and "tail" once more is closed.
func stream(code int, more <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer(code, "head")(w, r)
		w.(http.Flusher).Flush()
		select {
		case <-more:
			_, _ = io.WriteString(w, "tail")
		case <-r.Context().Done():
		}
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A stub is a base without a network. It answers the nth request with the nth
// handler, and the rest with the last.
type stub struct {
	handlers []http.HandlerFunc
	requests atomic.Int32
}

func newStub(handlers ...http.HandlerFunc) *stub { return &stub{handlers: handlers} }

func (s *stub) next() http.HandlerFunc {
	return s.handlers[min(int(s.requests.Add(1)), len(s.handlers))-1]
}

func (s *stub) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body == nil {
		req.Body = http.NoBody
	}
	defer req.Body.Close()
	w := httptest.NewRecorder()
	s.next()(w, req)
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

// bubbled is serve for a synctest bubble: real net/http on connections in memory.
func (p protocol) bubbled(t *testing.T, handler http.HandlerFunc) *http.Transport {
	l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	var protocols http.Protocols
	protocols.SetHTTP1(p == 1)
	protocols.SetUnencryptedHTTP2(p == 2)
	srv := &http.Server{Handler: handler, Protocols: &protocols, ErrorLog: quiet}
	go srv.Serve(l) //nolint:errcheck // it ends with the Close below
	base := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		l.conns <- far
		return near, nil
	}}
	t.Cleanup(func() { srv.Close(); base.CloseIdleConnections() })
	return base
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// failFirstDial makes the server's base fail with err once.
func (s *server) failFirstDial(err error) {
	var dials atomic.Int32
	s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func serveTLS(t *testing.T, config *tls.Config) *httptest.Server {
	s := httptest.NewUnstartedServer(answer(200, ""))
	s.TLS, s.Config.ErrorLog = config, quiet
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func retryAtOnce() *retry.Retry {
	return retry.New(retry.WithBackoff(retry.Constant(0)), retry.WithoutBudget())
}

func chain(policies ...resilience.Policy) *resilience.Pipeline {
	return resilience.MustNew(resilience.WithPolicies(policies...))
}

var retryEverything = resilience.WithClassifier(func(_ error, v resilience.Verdict) resilience.Verdict {
	v.Retry = true
	return v
})

func request(t testing.TB, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	if err != nil {
		t.Fatal(err)
	}
	return req
}

// A reply is a response that has been read and closed.
type reply struct {
	Code int
	Body string
}

func send(rt http.RoundTripper, req *http.Request) (reply, error) {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return reply{}, err
	}
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, string(body)}, errors.Join(err, resp.Body.Close())
}

func wantReply(t *testing.T, rt http.RoundTripper, req *http.Request, code int, body string) {
	t.Helper()
	got, err := send(rt, req)
	if err != nil {
		t.Fatal(err)
	}
	testkit.Equal(t, "reply", got, reply{code, body})
}

func wantError(t *testing.T, rt http.RoundTripper, req *http.Request, targets ...error) error {
	t.Helper()
	got, err := send(rt, req)
	if err == nil {
		t.Fatalf("got %v, want an error", got)
	}
	testkit.Matches(t, err, targets...)
	return err
}

func get(t testing.TB, url string) *http.Request { return request(t, http.MethodGet, url, nil) }

// An unread response is closed when its test ends.
type unread struct{ *http.Response }

func open(t *testing.T, rt http.RoundTripper, req *http.Request) unread {
	t.Helper()
	resp, err := rt.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
	return unread{resp}
}

// A tracked body has no GetBody, and knows what was done to it.
type tracked struct {
	io.Reader
	read, closes atomic.Int64
	closed       chan struct{}
	once         sync.Once
}

func track(r io.Reader) *tracked { return &tracked{Reader: r, closed: make(chan struct{})} }

func trackText(s string) *tracked { return track(strings.NewReader(s)) }

func (b *tracked) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.read.Add(int64(n))
	return n, err
}

func (b *tracked) Close() error {
	b.closes.Add(1)
	b.once.Do(func() { close(b.closed) })
	return nil
}

func wantMessage(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %q does not say %q", err, part)
		}
	}
}

// Package routers_test runs resiliencehttp.NewHandler with real routers and a real
// WebSocket library, both inside the router and around it.
package routers_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/timeout"
)

func init() { gin.SetMode(gin.TestMode) }

func inGin(h http.Handler) http.Handler {
	engine := gin.New()
	engine.GET("/", gin.WrapH(h))
	return engine
}

// inChi lists middleware that wraps the writer.
func inChi(h http.Handler) http.Handler {
	router := chi.NewRouter()
	router.Use(middleware.Compress(1), func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(middleware.NewWrapResponseWriter(w, r.ProtoMajor), r)
		})
	})
	router.Handle("/", h)
	return router
}

// eachLayout runs test with h served through p, with each router on each side of NewHandler.
func eachLayout(t *testing.T, h http.HandlerFunc, p resilience.Policy, test func(t *testing.T, url string)) {
	for name, handler := range map[string]http.Handler{
		"gin inside":  resiliencehttp.NewHandler(inGin(h), p),
		"gin outside": inGin(resiliencehttp.NewHandler(h, p)),
		"chi inside":  resiliencehttp.NewHandler(inChi(h), p),
		"chi outside": inChi(resiliencehttp.NewHandler(h, p)),
	} {
		t.Run(name, func(t *testing.T) { test(t, serve(t, handler)) })
	}
}

func serve(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// patient returns a context that ends only if the test has hung.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

type reply struct {
	Status  int
	Cookies []string
	Body    string
}

func get(t *testing.T, url string) reply {
	t.Helper()
	req, _ := http.NewRequestWithContext(patient(t), http.MethodGet, url, nil)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{resp.StatusCode, resp.Header["Set-Cookie"], string(body)}
}

func TestAnswerPassesThrough(t *testing.T) {
	eachLayout(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", "handler=1")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "made")
	}, timeout.New(time.Hour), func(t *testing.T, url string) {
		testkit.Equal(t, "reply", get(t, url), reply{201, []string{"handler=1"}, "made"})
	})
}

func TestHandlerThatTimesOutInSilenceIsA503(t *testing.T) {
	eachLayout(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "handler=1")
		<-r.Context().Done()
	}, timeout.New(50*time.Millisecond), func(t *testing.T, url string) {
		testkit.Equal(t, "reply", get(t, url), reply{503, nil, "Service Unavailable\n"})
	})
}

func TestWebSocketConnectsAndKeepsItsPermit(t *testing.T) {
	permits, ended := bulkhead.New(1, bulkhead.WithMaxWait(time.Minute)), make(chan struct{}, 4)
	eachLayout(t, func(w http.ResponseWriter, r *http.Request) {
		defer func() { ended <- struct{}{} }()
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		kind, message, _ := conn.Read(r.Context())
		_ = conn.Write(r.Context(), kind, fmt.Appendf(message, ", with %d permit", permits.InFlight()))
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}, permits, func(t *testing.T, url string) {
		ctx := patient(t)
		conn, _, err := websocket.Dial(ctx, url, nil) //nolint:bodyclose // Dial owns the body
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Write(ctx, websocket.MessageText, []byte("hello"))
		_, message, err := conn.Read(ctx)
		testkit.Equal(t, "echo", fmt.Sprintf("%s %v", message, err), "hello, with 1 permit <nil>")
		_ = conn.Close(websocket.StatusNormalClosure, "")
		<-ended
	})
}

func TestEventsArriveAsTheyAreFlushed(t *testing.T) {
	eachLayout(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: 1")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, bulkhead.New(8), func(t *testing.T, url string) {
		req, _ := http.NewRequestWithContext(patient(t), http.MethodGet, url, nil)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		event, _ := io.ReadAll(io.LimitReader(resp.Body, 7))
		testkit.Equal(t, "event", string(event), "data: 1")
	})
}

// A session store keeps gin's writer, and sets its cookie when the handler saves.
func TestSessionCookieArrivesWithTheHandlers(t *testing.T) {
	type saveKey struct{}
	engine := gin.New()
	engine.Use(func(c *gin.Context) {
		save := func() { c.Writer.Header().Add("Set-Cookie", "session=1") }
		c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), saveKey{}, save))
	})
	engine.GET("/", gin.WrapH(resiliencehttp.NewHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Set-Cookie", "handler=1")
		r.Context().Value(saveKey{}).(func())()
		fmt.Fprint(w, "saved")
	}), timeout.New(time.Hour))))
	testkit.Equal(t, "reply", get(t, serve(t, engine)), reply{200, []string{"handler=1", "session=1"}, "saved"})
}

func TestAbandonedHandlerKeepsItsParametersIfTheRouterIsInside(t *testing.T) {
	for name, route := range map[string]func(handle func(id func() string)) http.Handler{
		"chi": func(handle func(func() string)) http.Handler {
			router := chi.NewRouter()
			router.Get("/{id}", func(_ http.ResponseWriter, r *http.Request) { handle(func() string { return chi.URLParam(r, "id") }) })
			return router
		},
		"gin": func(handle func(func() string)) http.Handler {
			engine := gin.New()
			engine.GET("/:id", func(c *gin.Context) { handle(func() string { return c.Param("id") }) })
			return engine
		},
	} {
		t.Run(name, func(t *testing.T) {
			resume, late := make(chan struct{}), make(chan string)
			url := serve(t, resiliencehttp.NewHandler(route(func(id func() string) {
				if id() == "ada" {
					<-resume
					late <- id()
				}
			}), timeout.New(300*time.Millisecond, timeout.WithAbandon())))
			testkit.Equal(t, "status", get(t, url+"/ada").Status, 503)
			for range 10 {
				get(t, url+"/grace")
			}
			close(resume)
			testkit.Equal(t, "parameter", <-late, "ada")
		})
	}
}

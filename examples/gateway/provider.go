package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

const (
	answerTokens = 10
	tokenGap     = 20 * time.Millisecond
)

type mood int32

const (
	healthy  mood = iota
	stalling      // goes silent after half of each answer
	mute          // answers 200, and sends no text
	limited       // answers 429
	refusing      // answers 400
)

// A provider stands in for a model's API: it streams chat completions as
// server-sent events. Every token of its answers is its own name.
type provider struct {
	*httptest.Server
	name     string
	mood     atomic.Int32
	requests atomic.Int32
}

func newProvider(name string) *provider {
	p := &provider{name: name}
	p.Server = httptest.NewServer(p)
	return p
}

func (p *provider) become(m mood) { p.mood.Store(int32(m)) }

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.requests.Add(1)
	m := mood(p.mood.Load())
	if status, ok := map[mood]int{limited: http.StatusTooManyRequests, refusing: http.StatusBadRequest}[m]; ok {
		if m == limited {
			w.Header().Set("Retry-After-Ms", "20000")
		}
		http.Error(w, `{"error": {"message": "no"}}`, status)
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	send := func(data string) {
		fmt.Fprintf(w, "data: %s\n\n", data)
		_ = http.NewResponseController(w).Flush()
	}
	send(`{"choices": [{"delta": {"role": "assistant"}}]}`)
	for i := range answerTokens {
		gap := tokenGap
		if m == mute || m == stalling && i == answerTokens/2 {
			gap = time.Hour
		}
		select {
		case <-time.After(gap):
			send(fmt.Sprintf(`{"choices": [{"delta": {"content": %q}}]}`, p.name))
		case <-r.Context().Done():
			return
		}
	}
	send(fmt.Sprintf(`{"choices": [], "usage": {"total_tokens": %d}}`, answerTokens))
	send("[DONE]")
}

package resilience

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// maxEventNames bounds an eventLog's memory. Names past it share one allowance.
const maxEventNames = 256

// An eventLog keeps an outage from flooding a logger.
type eventLog struct {
	logger *slog.Logger

	mu      sync.Mutex
	repeats map[string]repeat // by event name
}

type repeat struct {
	logged     time.Time
	suppressed int
}

func (l *eventLog) write(ctx context.Context, e Event, transition bool) {
	if !l.logger.Enabled(ctx, e.Level) {
		return
	}
	if transition {
		logEvent(ctx, l.logger, e, 0)
	} else if suppressed, ok := l.admit(e.Name); ok {
		logEvent(ctx, l.logger, e, suppressed)
	}
}

func (l *eventLog) admit(name string) (suppressed int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.repeats == nil {
		l.repeats = make(map[string]repeat)
	}
	if _, known := l.repeats[name]; !known && len(l.repeats) >= maxEventNames {
		name = ""
	}
	r, now := l.repeats[name], time.Now()
	if now.Sub(r.logged).Abs() < time.Second {
		l.repeats[name] = repeat{r.logged, r.suppressed + 1}
		return 0, false
	}
	l.repeats[name] = repeat{logged: now}
	return r.suppressed, true
}

func logEvent(ctx context.Context, l *slog.Logger, e Event, suppressed int) {
	attrs := append([]slog.Attr{slog.String("event", e.Name), slog.String("pipeline", e.Pipeline)}, e.Attrs...)
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	l.LogAttrs(ctx, e.Level, e.Message, attrs...)
}

package resiliencedebug_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencedebug"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func TestErrorsAreShownByTypeOnly(t *testing.T) {
	secret := errors.New("hunter2")
	for want, err := range map[string]error{
		"*errors.errorString":   fmt.Errorf("login hunter2: %w", secret),
		"*url.Error › canceled": &url.Error{URL: "https://hunter2", Err: context.Canceled},
		"unexpected EOF":        fmt.Errorf("hunter2: %w", io.ErrUnexpectedEOF),
		"*net.DNSError":         &retry.Error{Err: &net.DNSError{Name: "hunter2"}},
		"deadline_exceeded":     errors.Join(secret, context.DeadlineExceeded),
		"*net.OpError › " + syscall.ECONNREFUSED.Error(): resilience.Permanent(&net.OpError{Op: "hunter2", Err: syscall.ECONNREFUSED}),
	} {
		h, p := watch(t, &stub{description: resilience.Description{State: []slog.Attr{slog.Group("last", "error", err)}}})
		call(t.Context(), 1, testkit.Return(err), p)
		emit(t.Context(), p, resilience.Event{Name: "custom", Err: err, Attrs: []slog.Attr{slog.Any("cause", err)}})

		got := first(t, h)
		testkit.Equal(t, "types", []any{got.Errors[0].Type, got.Events[0].ErrorType, got.Events[0].Attrs["cause"]}, []any{want, want, want})
		if strings.Contains(get(t, h, "")+get(t, h, "format=json"), "hunter2") {
			t.Errorf("%s: the message is shown", want)
		}
	}
}

func TestUnprintableAndLongTextIsTamed(t *testing.T) {
	for name, want := range map[string]string{
		"Zoë's 東京":               "Zoë's 東京",
		"a\nb\u202e\xff":         `a\nb\u202e\xff`,
		strings.Repeat("é", 500): strings.Repeat("é", 200) + "…",
	} {
		h := resiliencedebug.New()
		add(t, h, name)
		testkit.Equal(t, "name", first(t, h).Name, want)
	}
}

// FuzzTextStaysText puts the text everywhere that users' text goes, and checks
// that the page has the same tags and attributes as with a plain word.
func FuzzTextStaysText(f *testing.F) {
	for _, text := range []string{`<script>alert(1)</script>`, `"><img src=x onerror=alert(1)>`, `' onclick='x`, "</title>\x00\xff", "{{.}}&amp;"} {
		f.Add(text)
	}
	markup := func(t *testing.T, text string) []int {
		text = "x" + text + "x"
		h, set := resiliencedebug.New(resiliencedebug.WithControls(slog.Default())), breakers[string]()
		attrs := []slog.Attr{slog.String(text, text)}
		p := add(t, h, text, set.For(text), &stub{description: resilience.Description{Kind: text, Settings: attrs, State: attrs}})
		emit(t.Context(), p, resilience.Event{Name: text, Message: text, Attrs: attrs})
		call(t.Context(), 5, testkit.Fail, p)
		search(t, h, text)
		page := get(t, h, "") + get(t, h, "q="+url.QueryEscape("\x00\x01"+text))
		if !utf8.ValidString(page) {
			t.Error("the page is not UTF-8")
		}
		return []int{strings.Count(page, "<"), strings.Count(page, `"`), strings.Count(page, "'")}
	}
	f.Fuzz(func(t *testing.T, text string) { testkit.Equal(t, "markup", markup(t, text), markup(t, "plain")) })
}

func TestATimeoutIsNamedOnceWhenTheFunctionReturnsItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := watch(t, timeout.New(time.Second))
		call(t.Context(), 1, func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) }, p)
		testkit.Equal(t, "type", first(t, h).Errors[0].Type, "timeout.exceeded")
	})
}

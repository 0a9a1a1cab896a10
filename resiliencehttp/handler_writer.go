package resiliencehttp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
)

// servedStreamAfter is the length at which a body that is never flushed counts
// as a stream. Beyond about this much, writing waits for the client to read.
const servedStreamAfter = 64 << 10

// A servedWriter is a handler's ResponseWriter. It owns the response only until
// the handler commits to a status, since a timeout may replace it until then.
// After that it passes everything through, and notes when a stream begins.
type servedWriter struct {
	served    *served
	draft     headerDraft
	streaming func()
	status    int  // 0 until the response is committed
	lateOK    bool // the handler wrote a 200 after its deadline, which is held back
	written   int
}

func (w *servedWriter) Header() http.Header {
	if w.status != 0 {
		return w.served.under.Header()
	}
	return w.draft.header
}

// commit settles the status and header, unless they are settled already. It
// returns false if the handler is shut out.
func (w *servedWriter) commit(status int) bool {
	if w.status != 0 {
		return true
	}
	if !w.served.lend() {
		return false
	}
	w.status = status
	w.draft.publish(w.Header())
	if servedStatuses.failing(status) || servedStatuses.retried(status) {
		w.served.forbidRetryIfGaveUp(w.Header())
	}
	return true
}

// stream has the call judged now. A failure waits for the handler's return,
// because judging it would end the handler's context.
func (w *servedWriter) stream() {
	if !servedStatuses.isError(w.status) {
		w.streaming()
	}
}

func (w *servedWriter) WriteHeader(status int) {
	undecided := w.status == 0
	switch {
	case w.lateOK || undecided && status == http.StatusOK && errors.Is(w.served.ctx.Err(), context.DeadlineExceeded):
		// Routers such as gin write a 200 for a handler that gave up in silence.
		// It stands only if a body or a flush follows.
		w.lateOK = true
	case undecided && status < http.StatusOK && status != http.StatusSwitchingProtocols:
		w.served.borrow(func(under http.ResponseWriter) { w.draft.sendInformational(under, status) })
	case w.commit(status):
		w.served.under.WriteHeader(status)
	}
}

func (w *servedWriter) Write(p []byte) (int, error) {
	if w.lateOK && len(p) == 0 {
		return 0, nil
	}
	if !w.commit(http.StatusOK) {
		return 0, http.ErrHandlerTimeout
	}
	if w.written <= servedStreamAfter {
		if w.written += len(p); w.written > servedStreamAfter {
			w.stream()
		}
	}
	return w.served.under.Write(p)
}

// ReadFrom lets net/http send the bulk of a file with sendfile.
func (w *servedWriter) ReadFrom(src io.Reader) (int64, error) {
	head, err := io.CopyN(struct{ io.Writer }{w}, src, int64(max(servedStreamAfter+1-w.written, 0)))
	if err == io.EOF { //nolint:errorlint // CopyN's own, and not a reader's error that wraps it
		return head, nil
	} else if err != nil {
		return head, err
	}
	rest, err := io.Copy(w.served.under, src)
	return head + rest, err
}

func (w *servedWriter) Flush() { _ = w.FlushError() }

// FlushError is what [http.ResponseController] calls.
func (w *servedWriter) FlushError() error {
	if !w.commit(http.StatusOK) {
		return http.ErrHandlerTimeout
	}
	w.stream()
	return http.NewResponseController(w.served.under).Flush()
}

// Unwrap leads to the other methods of the server's writer, such as its deadlines.
func (w *servedWriter) Unwrap() http.ResponseWriter {
	if !w.served.lend() {
		return nil
	}
	return w.served.under
}

// CloseNotify is deprecated, but some routers assert it without checking.
func (w *servedWriter) CloseNotify() <-chan bool {
	if n, ok := unwrapTo[interface{ CloseNotify() <-chan bool }](w.Unwrap()); ok {
		return n.CloseNotify()
	}
	return nil
}

func (w *servedWriter) Push(target string, opts *http.PushOptions) error {
	if p, ok := unwrapTo[http.Pusher](w.Unwrap()); ok {
		return p.Push(target, opts)
	}
	return http.ErrNotSupported
}

// A servedHijacker is a servedWriter on a connection that can be hijacked.
type servedHijacker struct{ *servedWriter }

func (w servedHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.served.lend() {
		return nil, nil, http.ErrHandlerTimeout
	}
	control := http.NewResponseController(w.served.under)
	if w.status == http.StatusSwitchingProtocols {
		_ = control.Flush() // a writer that defers its status, as gin's does, would never send it
	}
	conn, rw, err := control.Hijack()
	if err == nil {
		w.commit(http.StatusSwitchingProtocols)
		w.stream()
	}
	return conn, rw, err
}

// unwrapTo finds the first writer in w's chain of wrappers that is a T.
func unwrapTo[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, ok := w.(T)
		wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter })
		if ok || !wraps {
			return found, ok
		}
		w = wrapper.Unwrap()
	}
}

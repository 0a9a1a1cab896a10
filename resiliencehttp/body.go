package resiliencehttp

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A discarded response is read this far, so that its connection can be reused.
// Past either limit a new connection is cheaper.
const (
	drainBytes = 64 << 10
	drainTime  = 100 * time.Millisecond
)

// drain disposes of a response that the caller will not get. It calls interrupt
// if the body stalls.
func drain(resp *http.Response, interrupt func()) {
	body := resp.Body
	if body == nil || body == http.NoBody {
		return
	}
	closeBody := sync.OnceFunc(func() { body.Close() })
	defer closeBody()
	if resp.ContentLength > drainBytes {
		return
	}
	// An upgraded connection no longer watches its context, so close it too.
	defer time.AfterFunc(drainTime, func() { interrupt(); closeBody() }).Stop()
	_, _ = io.CopyN(io.Discard, body, drainBytes+1) // the extra byte reaches EOF on a body of exactly that size
}

// holdUntilRead keeps l until the caller has finished with a's response, which may
// be at once.
func (a *attempt) holdUntilRead(method string, l lease) {
	resp, held := a.resp, &a.body
	held.body, held.attempt, held.lease = resp.Body, a, l

	switch whole, isWhole := resp.Body.(*wholeBody); {
	case isEmpty(resp, method):
		resp.Body = http.NoBody
	case isWhole:
		resp.Body = io.NopCloser(&whole.Reader)
	default:
		if w, ok := resp.Body.(io.Writer); ok {
			resp.Body = &heldConn{held, w}
		} else {
			resp.Body = held
		}
		return
	}
	if uploading := a.stillUploading(); uploading != nil {
		resp.Body = io.NopCloser(io.MultiReader(resp.Body, held.closeAfter(uploading)))
	} else {
		held.Close()
	}
}

// isEmpty reports whether resp has no content. Callers seldom close such a body,
// and HTTP/2 does not use NoBody for it.
func isEmpty(resp *http.Response, method string) bool {
	return resp.Body == http.NoBody || method == http.MethodHead ||
		resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified
}

// A heldBody ends its attempt and its lease when it has been read or closed.
type heldBody struct {
	lease
	body         io.ReadCloser
	attempt      *attempt
	started      bool        // the caller has read some of it
	closesItself atomic.Bool // see closeAfter
}

func (b *heldBody) Read(p []byte) (int, error) {
	if b.closesItself.Load() {
		return 0, io.EOF
	}
	if b.flow != nil {
		b.flow.Waiting()
	}
	n, err := b.body.Read(p)
	if b.flow != nil && err == nil {
		b.flow.Received()
	}
	if b.started = b.started || n > 0; err == nil {
		return n, nil
	}
	if err != io.EOF { //nolint:errorlint // io.Reader promises EOF itself
		err = b.broke(err)
	} else if uploading := b.attempt.stillUploading(); uploading != nil {
		b.closeAfter(uploading)
		return n, err
	}
	b.end()
	return n, err
}

// broke returns the reader's error for a body that failed with err. If the body is a
// stream, the policies count the failure.
func (b *heldBody) broke(err error) error {
	switch err = contextsError(b.attempt.ctx, err); {
	case b.flow != nil:
		return b.flow.End(err)
	case b.started:
		return b.attempt.suggestStreaming(err)
	}
	return err
}

func (b *heldBody) Close() error {
	if b.closesItself.Load() {
		return nil
	}
	if b.attempt.resp.ContentLength == 0 { // closing it unread is no sign of giving up
		if uploading := b.attempt.stillUploading(); uploading != nil {
			b.closeAfter(uploading)
			return nil
		}
	}
	if b.flow != nil {
		b.flow.Succeed() // first, since closing makes a concurrent Read fail
	}
	defer b.end()
	return b.body.Close()
}

func (b *heldBody) end() {
	b.attempt.end()
	b.release()
}

// A heldConn is the body of a 101 response, which is the connection itself.
type heldConn struct {
	*heldBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass a half-close on.
func (c *heldConn) CloseWrite() error {
	if conn, ok := c.body.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return fmt.Errorf("resiliencehttp: CloseWrite: %w", http.ErrNotSupported)
}

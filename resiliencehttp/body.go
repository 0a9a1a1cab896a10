package resiliencehttp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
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
	_, _ = io.CopyN(io.Discard, body, drainBytes+1) // one more, to meet EOF
}

// holdUntilRead has release called when the caller has finished with resp,
// which may be at once. ctx is the one that governs the body.
func holdUntilRead(ctx context.Context, resp *http.Response, method string, release func()) {
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	// HTTP/2 gives these an empty body of its own, which callers seldom close.
	if resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified {
		resp.Body.Close()
		resp.Body = http.NoBody
	}
	if resp.Body == http.NoBody || method == http.MethodHead {
		release()
		return
	}
	held := &heldBody{resp.Body, ctx, release}
	if w, ok := resp.Body.(io.Writer); ok {
		resp.Body = &heldConn{held, w}
	} else {
		resp.Body = held
	}
}

type heldBody struct {
	body    io.ReadCloser
	ctx     context.Context
	release func() // may be called again, and concurrently
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		err = withDeadlineCause(b.ctx, err)
		b.release()
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.release()
	return b.body.Close()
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

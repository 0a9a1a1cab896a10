package resiliencehttp

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// An HTTP/2 server may accept a request early, and go on reading its body.
// Ending the attempt or closing the response would cut that upload off with no
// error, so both wait for it, on a goroutine that ends with the context.

// uploadGrace covers the moment between an upload's last byte and the trace's
// report of it, so that an ordinary request is released without that goroutine.
const uploadGrace = 50 * time.Millisecond

// stillUploading returns a channel that is closed when a's upload ends, or nil
// if none is in progress.
func (a *attempt) stillUploading() <-chan struct{} {
	uploading := a.trace.read().uploading
	// In the other cases net/http stops the upload itself.
	if uploading == nil || a.resp.ProtoMajor != 2 || a.resp.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	select {
	case <-uploading:
		return nil
	case <-time.After(uploadGrace):
		return uploading
	}
}

// closeAfter closes b, of which the caller needs no more, when the server has
// ended the response and the upload is over. Until then Close does nothing.
// Reading the result waits for that, and fails if the request was cut off.
func (b *heldBody) closeAfter(uploading <-chan struct{}) io.Reader {
	b.closesItself.Store(true)
	if b.flow != nil {
		b.flow.Waiting() // or a server that never reads the upload would keep its permits
	}
	done, finish := io.Pipe()
	go func() {
		ctx := b.attempt.ctx
		_, err := io.CopyN(io.Discard, b.body, drainBytes)
		if errors.Is(err, io.EOF) {
			select {
			case <-uploading:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		err = contextsError(ctx, err)
		b.body.Close()
		b.end()
		finish.CloseWithError(err)
	}()
	return done
}

package resiliencehttp

import (
	"bufio"
	"errors"
	"io"
	"net/http"

	"github.com/resilience/resilience"
)

// WithStreaming treats a response's body as a stream, by the rules of
// [resilience.Stream]. Use it for downloads, server-sent events and a model's tokens.
//
// An attempt lasts until the body's first byte, and so does RoundTrip: a 200 whose
// body never starts is retried, if the request is idempotent. After that nothing is
// repeated. A timeout bounds each Read, and only the request's context bounds the
// whole. A body that breaks off or goes silent is one failed request to a breaker.
// Permits last until the body ends or is closed, so always close it.
//
// The body of an error status is no stream, and must be read within the timeout. An
// upgraded connection is a success at once, and may be silent for any time.
func WithStreaming() Option { return func(c *config) { c.streaming = true } }

// WithReleaseAtHeaders ends the timeouts and frees the permits when the response is
// returned. Only the request's own context then bounds the reading of the body. For
// most downloads and event streams we advise [WithStreaming], which notices one that
// stalls or breaks. This option suits a server that may send nothing but its headers
// for a long time.
func WithReleaseAtHeaders() Option { return func(c *config) { c.releaseAtHeaders = true } }

// awaitFirstByte waits until the body of a's response has started, or turns out to
// be empty. After an error a has no response.
func (a *attempt) awaitFirstByte() error {
	resp := a.resp
	_, whole := resp.Body.(*wholeBody)
	if whole || isUpgrade(resp) || isEmpty(resp, a.req.Method) || resp.Header.Get("Content-Length") == "0" {
		return nil
	}
	buffered := bufio.NewReader(resp.Body)
	if _, err := buffered.Peek(1); err != nil && err != io.EOF {
		return a.loseBody(err)
	}
	resp.Body = readCloser{buffered, resp.Body}
	return nil
}

func isUpgrade(resp *http.Response) bool { return resp.StatusCode == http.StatusSwitchingProtocols }

// suggestStreaming returns err, which ended a body that had begun to arrive. If one of
// the transport's timeouts for the whole request did that, it names the remedy.
func (a *attempt) suggestStreaming(err error) error {
	if a.ctx.Err() == nil || a.resp.Request.Context().Err() != nil || !errors.Is(err, resilience.ErrPolicyTimeout) {
		return err
	}
	return &rewordedError{err.Error() + " while reading the body: to bound each wait and not the whole, use resiliencehttp.WithStreaming", err}
}

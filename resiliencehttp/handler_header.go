package resiliencehttp

import (
	"maps"
	"net/http"
	"slices"
)

// A headerDraft is the header that a handler edits until it commits to a status.
// An abandoned handler can go on editing it, and one that times out leaves nothing
// on the 503. Only its edits reach the server's header, which middleware further
// out may be editing too.
type headerDraft struct {
	header http.Header
	base   http.Header // as header was when last published
}

func newHeaderDraft(from http.Header) headerDraft {
	return headerDraft{header: from.Clone(), base: maps.Clone(from)}
}

func (d *headerDraft) publish(to http.Header) {
	applyEdits(to, d.base, d.header)
	clear(d.base)
	maps.Copy(d.base, d.header)
}

// sendInformational sends a 1xx response, and leaves w's header as it was.
func (d *headerDraft) sendInformational(w http.ResponseWriter, status int) {
	h, original := w.Header(), maps.Clone(w.Header())
	applyEdits(h, d.base, d.header)
	defer applyEdits(h, maps.Clone(h), original)
	// If the client leaves, HTTP/2 may still be encoding the map after WriteHeader
	// returns. It encodes a copy if it has to leave out a Content-Length.
	if _, set := h["Content-Length"]; !set {
		h["Content-Length"] = nil
		defer delete(h, "Content-Length")
	}
	w.WriteHeader(status)
}

// cumulative are the headers to which each layer of a server adds its own values.
var cumulative = []string{"Set-Cookie", "Vary", "Link", "Server-Timing", "Trailer"}

// applyEdits makes in h the edits that turned before into after. They replace what
// others have put in h under the same name, unless that header is cumulative.
func applyEdits(h, before, after http.Header) {
	for _, names := range [...]http.Header{before, after} {
		for name := range names {
			old, had := before[name]
			values, has := after[name] // with no values, a name suppresses net/http's default
			if had == has && slices.Equal(old, values) {
				continue
			}
			others := slices.DeleteFunc(slices.Clone(h[name]), func(v string) bool {
				return !slices.Contains(cumulative, name) || slices.Contains(old, v) || slices.Contains(values, v)
			})
			if h[name] = append(slices.Clip(values), others...); !has && len(others) == 0 {
				delete(h, name)
			}
		}
	}
}

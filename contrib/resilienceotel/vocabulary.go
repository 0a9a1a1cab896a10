package resilienceotel

import (
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// other is OpenTelemetry's name for a value outside the known set.
	other = "_OTHER"

	maxTerms     = 64
	maxOwnTerms  = 128 // room for every event of the library, with each of its reasons
	maxTermBytes = 128
)

// ownNames are how this library's events, gauges and error types begin.
var ownNames = map[string]bool{
	"balance": true, "batch": true, "bulkhead": true, "cache": true, "chaos": true, "circuit": true,
	"config": true, "fallback": true, "fleet": true, "grpc": true, "hedge": true, "keyed": true, "ratelimit": true,
	"resilience": true, "resiliencegrpc": true, "resiliencehttp": true, "resiliencesql": true, "retry": true,
	"timeout": true, typePanic: true, typeCanceled: true, typeDeadline: true,
}

// A vocabulary bounds a metric's cardinality by admitting only the first values
// that it sees. The library's own have a separate allowance, so that a policy that
// puts an ID in its events cannot crowd out those on which alerts depend.
type vocabulary struct {
	mu           sync.RWMutex
	known        map[term]bool
	own, foreign int
}

type term struct{ name, detail string }

func exportable(s string) bool { return len(s) <= maxTermBytes && utf8.ValidString(s) }

func (v *vocabulary) admit(name, detail string) bool {
	if !exportable(name) || !exportable(detail) {
		return false
	}
	used, limit := &v.foreign, maxTerms
	if first, _, _ := strings.Cut(name, "."); ownNames[first] {
		used, limit = &v.own, maxOwnTerms
	}
	t := term{name, detail}
	v.mu.RLock()
	known, full := v.known[t], *used >= limit
	v.mu.RUnlock()
	if known || full {
		return known
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.known[t] && *used < limit {
		if v.known == nil {
			v.known = make(map[term]bool)
		}
		v.known[t] = true
		*used++
	}
	return v.known[t]
}

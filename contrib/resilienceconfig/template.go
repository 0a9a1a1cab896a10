package resilienceconfig

import (
	"context"
	"net/http"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencehttp"
)

// A Template is a pipeline with the setting keyed. Each key gets an instance of
// its policies on first use, as in package keyed, and a reload reaches them all.
// Keys appear in events, so hash one that is secret.
type Template struct {
	live    *live
	wrapped *resilience.Pipeline
}

// For returns the policy for calls with this key. It may be kept.
func (t *Template) For(key string) resilience.Policy { return &bound{t.live, t.wrapped, key} }

// ForHost returns the policy for the host of req. Give the method to
// [resiliencehttp.WithRequestPolicy].
func (t *Template) ForHost(req *http.Request) resilience.Policy {
	return t.For(resiliencehttp.Host(req.URL))
}

// A bound is the policy of one key. It has the SettingsError of its template.
type bound struct {
	*live
	pipeline *resilience.Pipeline
	key      string
}

func (b *bound) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return b.pipeline.Run(b.keys.WithKey(ctx, b.key), next)
}

// Policies lets [resilience.Walk] reach the key's instance.
func (b *bound) Policies() []resilience.Policy { return []resilience.Policy{b.keys.For(b.key)} }

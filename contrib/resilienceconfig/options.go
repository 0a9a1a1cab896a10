package resilienceconfig

import (
	"errors"
	"log/slog"
	"slices"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/retry"
)

// All is the name that means every pipeline in an option. Any other must be in
// the settings, so that a misspelt one is not silently ignored.
const All = ""

type config struct {
	logger          *slog.Logger
	wrappers        []func(*resilience.Pipeline) (*resilience.Pipeline, error)
	pipelineOptions byName[resilience.Option]
	innerPolicies   byName[resilience.Policy]
	circuitOptions  byName[circuit.Option]
	retryOptions    byName[retry.Option]
	newBreaker      func(string, ...circuit.Option) SharedBreaker
	newLimiter      func(string, float64, int, ...ratelimit.Option) SharedLimiter

	named []string // the pipelines that options refer to
	err   error
}

// byName holds what the program adds to each pipeline.
type byName[V any] map[string][]V

func (b byName[V]) of(name string) []V { return slices.Concat(b[All], b[name]) }

func (b *byName[V]) add(c *config, name string, values []V) {
	if *b == nil {
		*b = make(byName[V])
	}
	(*b)[name] = append((*b)[name], values...)
	if name != All && !slices.Contains(c.named, name) {
		c.named = append(c.named, name)
	}
}

// An Option adds to a [Registry] what a file cannot hold. A nil Option does
// nothing.
//
// Wrappers, the sources of shared policies and breakers' callbacks run with no
// lock held, and may use the registry. But a wrapper must not ask for its own
// pipeline, and a callback that runs while its shared breaker is being made must
// not make a call through that pipeline.
type Option func(*config)

func (c *config) require(nonNil bool, option string) {
	if !nonNil {
		c.err = errors.Join(c.err, errors.New("resilienceconfig: "+option+"(nil): must be non-nil"))
	}
}

// WithLogger logs reloads, and the events of every pipeline, to l. Without it
// only reloads are logged, to [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(c *config) {
		c.require(l != nil, "WithLogger")
		c.logger = l
	}
}

// WithWrapper adds telemetry or a debug page to every pipeline. Wrap is called
// once for each, when it is first asked for, and the registry hands out what it
// returns. If the option is repeated, the first is outermost.
func WithWrapper(wrap func(*resilience.Pipeline) (*resilience.Pipeline, error)) Option {
	return func(c *config) {
		c.require(wrap != nil, "WithWrapper")
		c.wrappers = append(c.wrappers, wrap)
	}
}

// WithPipelineOptions gives the named pipeline classifiers, observers and
// policies of the program's. Those policies run outside the file's, and a
// template's keys share them.
func WithPipelineOptions(name string, opts ...resilience.Option) Option {
	return func(c *config) { c.pipelineOptions.add(c, name, opts) }
}

// WithInnerPolicies lists policies inside the file's, so that they run for each
// attempt, as a chaos injector should. A template's keys share them.
func WithInnerPolicies(name string, policies ...resilience.Policy) Option {
	return func(c *config) { c.innerPolicies.add(c, name, policies) }
}

// WithCircuitOptions gives the named pipeline's breaker a callback or a clock.
// The file's options come after these, and so override them.
func WithCircuitOptions(name string, opts ...circuit.Option) Option {
	return func(c *config) { c.circuitOptions.add(c, name, opts) }
}

// WithRetryOptions gives the named pipeline's retry a clock, a backoff function
// or a budget that others share. The file's options override these.
func WithRetryOptions(name string, opts ...retry.Option) Option {
	return func(c *config) { c.retryOptions.add(c, name, opts) }
}

// A SharedBreaker is a breaker that other processes share, such as a fleet's.
// Reloads wait for each other's calls of Reconfigure, so it must not reload, nor
// make a call through the registry's pipelines.
type SharedBreaker interface {
	resilience.Policy
	Reconfigure(opts ...circuit.Option) error
}

// A SharedLimiter is a rate limiter that other processes share. Its Reconfigure
// has the same limits as a [SharedBreaker]'s.
type SharedLimiter interface {
	resilience.Policy
	Reconfigure(perSecond float64, burst int, opts ...ratelimit.Option) error
}

// WithSharedBreakers makes the breakers that have the setting shared. A fleet's
// method Breaker fits. The name is the pipeline's, followed for a template by a
// slash and the key. It may be asked for again after its breaker was dropped.
func WithSharedBreakers[B SharedBreaker](newBreaker func(name string, opts ...circuit.Option) B) Option {
	return func(c *config) {
		c.require(newBreaker != nil, "WithSharedBreakers")
		c.newBreaker = func(name string, opts ...circuit.Option) SharedBreaker { return newBreaker(name, opts...) }
	}
}

// WithSharedLimiters is [WithSharedBreakers] for rate limits. A fleet's method
// RateLimit fits.
func WithSharedLimiters[L SharedLimiter](newLimiter func(name string, perSecond float64, burst int, opts ...ratelimit.Option) L) Option {
	return func(c *config) {
		c.require(newLimiter != nil, "WithSharedLimiters")
		c.newLimiter = func(name string, perSecond float64, burst int, opts ...ratelimit.Option) SharedLimiter {
			return newLimiter(name, perSecond, burst, opts...)
		}
	}
}

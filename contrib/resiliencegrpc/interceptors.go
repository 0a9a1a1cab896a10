package resiliencegrpc

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/resilience/resilience"
)

// Interceptors run gRPC calls through a policy. Their methods have the types of
// gRPC's interceptors, and are safe for concurrent use. Make one with [New] for
// each dependency or server.
type Interceptors struct {
	config
	policy resilience.Policy
}

// New returns interceptors that run every call through p, unless
// [WithMethodPolicy] names another. Its error joins every bad option, those of
// the policies included.
func New(p resilience.Policy, opts ...Option) (*Interceptors, error) {
	c := config{policies: make(map[string]resilience.Policy), idempotent: make(map[string]bool)}
	c.checkPolicy("New(nil)", p)
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if err := errors.Join(c.problems...); err != nil {
		return nil, err
	}
	return &Interceptors{c, p}, nil
}

func (i *Interceptors) policyFor(method string) resilience.Policy {
	if p, ok := i.policies[method]; ok {
		return p
	}
	if p, ok := i.policies[serviceOf(method)]; ok {
		return p
	}
	return i.policy
}

func (i *Interceptors) clientPolicies(method string) []resilience.Policy {
	if i.idempotent[method] || i.idempotent[serviceOf(method)] || declaredIdempotent(method) {
		return []resilience.Policy{label(method), verdicts, i.policyFor(method)}
	}
	return []resilience.Policy{label(method), verdicts, resilience.NotIdempotent(), i.policyFor(method)}
}

func serviceOf(method string) string { return method[:strings.LastIndexByte(method, '/')+1] }

// declaredIdempotent keeps no cache, which a proxy's callers could fill.
func declaredIdempotent(method string) bool {
	service, name, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service))
	s, ok := found.(protoreflect.ServiceDescriptor)
	if !ok {
		return false
	}
	m := s.Methods().ByName(protoreflect.Name(name))
	if m == nil {
		return false
	}
	options, _ := m.Options().(*descriptorpb.MethodOptions)
	level := options.GetIdempotencyLevel()
	return level == descriptorpb.MethodOptions_IDEMPOTENT || level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
}

// A label is a policy that adds a method's name to events.
type label string

func (l label) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return next.WithAttrs(slog.String("method", string(l))).Run(ctx)
}

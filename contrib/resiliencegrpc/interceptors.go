package resiliencegrpc

import (
	"context"
	"errors"
	"fmt"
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
	routes  *routes
	wrapped *resilience.Pipeline // nil without WithWrapper
}

// New returns interceptors that run every call through p, unless
// [WithMethodPolicy] names another. Its error joins every bad option, those of
// the policies included.
func New(p resilience.Policy, opts ...Option) (*Interceptors, error) {
	c := config{policies: make(map[string]resilience.Policy), idempotent: make(methodSet), streams: make(map[string]streamMode)}
	c.checkPolicy("New(nil)", p)
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if err := errors.Join(c.problems...); err != nil {
		return nil, err
	}
	i := &Interceptors{config: c, routes: &routes{p, c.policies}}
	if len(c.wrappers) > 0 {
		var err error
		if i.wrapped, err = i.routes.wrap(c.wrappers); err != nil {
			return nil, fmt.Errorf("resiliencegrpc: WithWrapper: %w", err)
		}
	}
	return i, nil
}

// route returns the policy for a call of method, and the context to run it with.
func (i *Interceptors) route(ctx context.Context, method string) (context.Context, resilience.Policy) {
	if i.wrapped == nil {
		return ctx, i.routes.policyFor(method)
	}
	return context.WithValue(ctx, i.routes, method), i.wrapped
}

func serviceOf(method string) string { return method[:strings.LastIndexByte(method, '/')+1] }

// declaredService returns the descriptor of a method's service, or nil if that is
// not linked in, and the method's short name. It keeps no cache, since the callers
// of a proxy choose the names and could fill one.
func declaredService(method string) (protoreflect.ServiceDescriptor, protoreflect.Name) {
	service, name, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service))
	s, _ := found.(protoreflect.ServiceDescriptor)
	return s, protoreflect.Name(name)
}

// declaredLevel returns the idempotency_level in a method's proto.
func declaredLevel(method string) descriptorpb.MethodOptions_IdempotencyLevel {
	var m protoreflect.MethodDescriptor
	if service, name := declaredService(method); service != nil {
		m = service.Methods().ByName(name)
	}
	if m == nil {
		return descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
	}
	options, _ := m.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel()
}

// A label is a policy that adds a method's name to events.
type label string

func (l label) Run(ctx context.Context, next resilience.Next) resilience.Result {
	return next.WithAttrs(slog.String("method", string(l))).Run(ctx)
}

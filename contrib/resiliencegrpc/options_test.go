package resiliencegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
	"github.com/resilience/resilience/retry"
)

// This registers a service as its generated code would.
func init() {
	const types = `input_type: ".test.Empty" output_type: ".test.Empty"`
	var file descriptorpb.FileDescriptorProto
	err := prototext.Unmarshal([]byte(`name: "declared.proto" package: "test" message_type {name: "Empty"}
		service {
			name: "Declared"
			method {name: "Read" `+types+` options {idempotency_level: NO_SIDE_EFFECTS}}
			method {name: "Set" `+types+` options {idempotency_level: IDEMPOTENT}}
			method {name: "Add" `+types+`}
			method {name: "Follow" `+types+` server_streaming: true}
		}`), &file)
	if err != nil {
		panic(err)
	}
	descriptor, err := protodesc.NewFile(&file, nil)
	if err != nil {
		panic(err)
	}
	if err := protoregistry.GlobalFiles.RegisterFile(descriptor); err != nil {
		panic(err)
	}
}

func TestWhichMethodsAreRetriedAndByWhichPolicy(t *testing.T) {
	i, err := resiliencegrpc.New(quickRetry(retry.WithoutBudget()), nil,
		resiliencegrpc.WithIdempotent(get), resiliencegrpc.WithIdempotent("/test.Reads/", "/test.Own/"),
		resiliencegrpc.WithMethodPolicy("/test.Own/", quickRetry(retry.WithMaxAttempts(2))),
		resiliencegrpc.WithMethodPolicy("/test.Own/Eager", quickRetry(retry.WithMaxAttempts(4))),
		resiliencegrpc.WithMethodPolicy("/test.Own/Unguarded", pipeline()),
		resiliencegrpc.WithMethodPolicy("/test.Own/Forbidden", pipeline(quickRetry(), resilience.NotIdempotent())),
	)
	if err != nil {
		t.Fatal(err)
	}
	for method, want := range map[string]int{
		get: 3, put: 1, "/test.Reads/Any": 3, "/test.ReadsToo/Any": 1, "": 1, "no slash": 1,
		"/test.Declared/Read": 3, "/test.Declared/Set": 3, "/test.Declared/Add": 1, "/test.Declared/Missing": 1, "/test.Empty/Read": 1,
		"/test.Own/Any": 2, "/test.Own/Eager": 4, "/test.Own/Unguarded": 1, "/test.Own/Forbidden": 1,
	} {
		attempts := 0
		err := i.UnaryClient(t.Context(), method, new(text), new(text), nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			attempts++
			return status.Error(codes.Unavailable, "no")
		})
		failed(t, err, codes.Unavailable)
		equal(t, "attempts at "+method, attempts, want)
	}
}

func TestBadOptionsAreAllReported(t *testing.T) {
	i, err := resiliencegrpc.New(nil,
		resiliencegrpc.WithIdempotent("test.Store/Get", "/test.Store", "/test.Store/*", "//Get"),
		resiliencegrpc.WithMethodPolicy("", bulkhead.New(0)),
		resiliencegrpc.WithMethodPolicy(get, (*resilience.Pipeline)(nil)),
		resiliencegrpc.WithFirstMessage("Watch"),
		resiliencegrpc.WithStreaming("Follow", "/test.Declared/Read", "/test.Declared/Flolow", "/test.Declared/Follow", "/test.Declared/", watch),
		resiliencegrpc.WithFirstMessage(watch),
		resiliencegrpc.WithWrapper(nil),
	)
	const form = `: must be "/package.Service/Method" or "/package.Service/"`
	equal(t, "no interceptors", i == nil, true)
	equal(t, "error", strings.Split(fmt.Sprint(err), "\n"), []string{
		`resiliencegrpc: New(nil): must be non-nil`,
		`resiliencegrpc: WithIdempotent("test.Store/Get")` + form,
		`resiliencegrpc: WithIdempotent("/test.Store")` + form,
		`resiliencegrpc: WithIdempotent("/test.Store/*")` + form,
		`resiliencegrpc: WithIdempotent("//Get")` + form,
		`resiliencegrpc: WithMethodPolicy("")` + form,
		`bulkhead: New(0): must be at least 1`,
		`resiliencegrpc: WithMethodPolicy("/test.Store/Get", nil): must be non-nil`,
		`resiliencegrpc: WithFirstMessage("Watch")` + form,
		`resiliencegrpc: WithStreaming("Follow")` + form,
		`resiliencegrpc: WithStreaming("/test.Declared/Read"): must be a streaming method of test.Declared`,
		`resiliencegrpc: WithStreaming("/test.Declared/Flolow"): must be a streaming method of test.Declared`,
		`resiliencegrpc: "/test.Store/Watch" is given to both WithStreaming and WithFirstMessage`,
		`resiliencegrpc: WithWrapper(nil): must be non-nil`,
	})
}

func TestWrapperIsAroundEveryMethodsPolicy(t *testing.T) {
	var trail, members []string
	wrapper := func(name string) resiliencegrpc.Option {
		return resiliencegrpc.WithWrapper(func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
			members = nil
			for n := range resilience.Walk(p) {
				if c, ok := n.Policy.(resilience.KeyedComposite); ok {
					equal(t, "policies of the methods", len(c.Policies()), 2)
				}
				if _, ok := n.Policy.(*retry.Retry); ok {
					members = append(members, fmt.Sprint(n.Pipeline.Name(), n.Keys))
				}
			}
			return resilience.New(resilience.WithPolicies(resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
				trail = append(trail, name)
				return next.Run(ctx)
			}), p))
		})
	}
	i := interceptWith(t, resilience.MustNew(resilience.WithName("store"), resilience.WithPolicies(quickRetry(retry.WithMaxAttempts(2)))),
		resiliencegrpc.WithMethodPolicy(watch, quickRetry()), wrapper("outer"), wrapper("inner"))
	equal(t, "members", members, []string{"store[*]", "store[" + watch + "]"})
	for _, method := range []string{get, watch} {
		_ = i.UnaryClient(t.Context(), method, new(text), new(text), nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			trail = append(trail, "attempt")
			return status.Error(codes.Unavailable, "no")
		})
	}
	equal(t, "trail", strings.Join(trail, " "), "outer inner attempt attempt outer inner attempt attempt attempt")
}

func TestWrappersErrorIsReported(t *testing.T) {
	for want, wrapErr := range map[string]error{"mine": errors.New("mine"), "must return a non-nil pipeline": nil} {
		wrapper := resiliencegrpc.WithWrapper(func(*resilience.Pipeline) (*resilience.Pipeline, error) { return nil, wrapErr })
		_, err := resiliencegrpc.New(pipeline(), wrapper, wrapper)
		equal(t, "error", fmt.Sprint(err), "resiliencegrpc: WithWrapper: "+want)
	}
}

package resilienceotel

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/resilience/resilience/retry"
)

const prefix = "resilience."

const (
	keyPipeline  attribute.Key = prefix + "pipeline"
	keyOutcome   attribute.Key = prefix + "outcome"
	keyPolicy    attribute.Key = prefix + "policy"
	keyReason    attribute.Key = prefix + "reason"
	keyState     attribute.Key = prefix + "state"
	keyShadow    attribute.Key = prefix + "shadow"
	keyEvent     attribute.Key = prefix + "event"
	keyGauge     attribute.Key = prefix + "gauge"
	keyEndpoint  attribute.Key = prefix + "endpoint"
	keyErrorType attribute.Key = "error.type"
)

// Values of error.type for errors that have no ErrorType method.
const (
	typePanic    = "panic"
	typeCanceled = "canceled"
	typeDeadline = "deadline_exceeded"
)

// errorType returns "" for nil.
func errorType(err error) string {
	if err == nil {
		return ""
	}
	// First, so that a caller who left is never shown as the policy that noticed.
	if errors.Is(err, context.Canceled) {
		return typeCanceled
	}
	var named interface{ ErrorType() string }
	if errors.As(err, &named) && named.ErrorType() != "" {
		// The retry's own reason is in its event, so report what kept failing.
		if gaveUp, ok := named.(*retry.Error); ok {
			return errorType(gaveUp.Err)
		}
		return named.ErrorType()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return typeDeadline
	}
	for isPlainWrapper(err) {
		err = errors.Unwrap(err)
	}
	return reflect.TypeOf(err).String()
}

// isPlainWrapper reports whether err is a mark or from fmt.Errorf, whose types
// say nothing of what went wrong.
func isPlainWrapper(err error) bool {
	name := strings.TrimPrefix(reflect.TypeOf(err).String(), "*")
	return errors.Unwrap(err) != nil && (strings.HasPrefix(name, "fmt.") || strings.HasPrefix(name, "resilience."))
}

// convert puts attrs in this library's namespace. Durations become seconds.
func convert(attrs []slog.Attr) []attribute.KeyValue {
	all := make([]attribute.KeyValue, len(attrs), len(attrs)+2)
	for i, a := range attrs {
		key := attribute.Key(prefix + a.Key)
		switch v := a.Value.Resolve(); v.Kind() {
		case slog.KindBool:
			all[i] = key.Bool(v.Bool())
		case slog.KindInt64:
			all[i] = key.Int64(v.Int64())
		case slog.KindFloat64:
			all[i] = key.Float64(v.Float64())
		case slog.KindDuration:
			all[i] = key.Float64(v.Duration().Seconds())
		default:
			// A key may come from a request, and OTLP drops a whole batch
			// for one string that is not UTF-8.
			all[i] = key.String(strings.ToValidUTF8(v.String(), "\uFFFD"))
		}
	}
	return all
}

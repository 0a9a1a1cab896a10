// Package errs holds what the library's error types share.
package errs

import "errors"

// Timeout reports whether err, or what it wraps, says that it is a timeout.
// Wrappers forward it because url.Error and os.IsTimeout ask only the error
// that they hold directly.
func Timeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.As(err, &t) && t.Timeout()
}

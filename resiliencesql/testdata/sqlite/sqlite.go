// Package sqlite has an error with the shape and the name of modernc's.
package sqlite

import "strconv"

// An Error has a result code.
type Error struct{ N int }

func (e *Error) Error() string { return "sqlite (" + strconv.Itoa(e.N) + ")" }

// Code returns the result code.
func (e *Error) Code() int { return e.N }

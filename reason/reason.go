// Package reason defines the error that every fluxseal package returns for anything but a pass.
//
// An [Error] carries a stable [Code] for programs, a message and a hint for people, and a [Kind]
// that tells a verdict on the input from a check that could not be made. Branch on those with [Of]
// or [Is], never on message text. Each package declares the codes that it returns.
package reason

import (
	"context"
	"errors"
	"fmt"
)

// A Code is a stable, lower-case name for the cause of an error.
type Code string

// Codes that any package may return.
const (
	// IOError is a failed read or write, or any other error that names no cause of its own.
	IOError Code = "io_error"
	// Interrupted is work that was cancelled or ran out of time.
	Interrupted Code = "interrupted"
	// InvalidUsage is a call or command line that makes no sense as given.
	InvalidUsage Code = "invalid_usage"
	// LimitExceeded is input past a stated limit.
	LimitExceeded Code = "limit_exceeded"
	// Unsupported is a version or algorithm that this release cannot check.
	Unsupported Code = "unsupported"
)

// A Kind says what an error means for the input. Its value is the command line's exit status.
type Kind int

const (
	// Refused is a verdict on the input, malformed input included. Trying again will not help.
	Refused Kind = 1
	// Misused is a mistake in the call itself.
	Misused Kind = 2
	// Unchecked means that no verdict was reached. It is never a pass.
	Unchecked Kind = 3
)

// An Error is any outcome other than a pass. Its texts may quote input, so escape them for display.
type Error struct {
	Kind    Kind
	Code    Code
	Message string
	// Hint says what to do next. It may be empty.
	Hint string
	// Findings lists the separate faults when there are several, or when one has a place in a file.
	Findings []Finding

	cause error
}

// Refuse returns a [Refused] error. The format is that of [fmt.Errorf], so %w keeps a cause.
func Refuse(code Code, format string, args ...any) *Error {
	return newError(Refused, code, fmt.Errorf(format, args...))
}

// CannotCheck returns an [Unchecked] error. The format is that of [fmt.Errorf].
func CannotCheck(code Code, format string, args ...any) *Error {
	return newError(Unchecked, code, fmt.Errorf(format, args...))
}

// Misuse returns a [Misused] error with the code [InvalidUsage].
func Misuse(format string, args ...any) *Error {
	return newError(Misused, InvalidUsage, fmt.Errorf(format, args...))
}

func newError(kind Kind, code Code, cause error) *Error {
	return &Error{Kind: kind, Code: code, Message: cause.Error(), cause: cause}
}

// WithHint returns a copy of e that says what to do next.
func (e *Error) WithHint(format string, args ...any) *Error {
	hinted := *e
	hinted.Hint = fmt.Sprintf(format, args...)
	return &hinted
}

// WithFindings returns a copy of e that lists the given faults.
func (e *Error) WithFindings(findings ...Finding) *Error {
	listed := *e
	listed.Findings = findings
	return &listed
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.cause }

// Of returns the [Error] in err's chain, with the whole of err's text as its message.
// An error that holds none is [Unchecked]. Of(nil) is nil.
func Of(err error) *Error {
	if err == nil {
		return nil
	}
	if found, ok := errors.AsType[*Error](err); ok {
		whole := *found
		whole.Message = err.Error()
		return &whole
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return newError(Unchecked, Interrupted, err)
	}
	return newError(Unchecked, IOError, err)
}

// Is reports whether err is an error with the given code.
func Is(err error, code Code) bool {
	return err != nil && Of(err).Code == code
}

// IsRefusal reports whether err is a verdict on the input.
func IsRefusal(err error) bool {
	return err != nil && Of(err).Kind == Refused
}

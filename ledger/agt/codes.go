package agt

import (
	"strings"

	"github.com/fluxseal/fluxseal/reason"
)

const (
	// PolicyOutputInvalid is a dispatcher's verdict that is malformed, or whose evidence is malformed or over 4 KiB.
	PolicyOutputInvalid reason.Code = "runtime_error:policy_output_invalid"
	// ResourceLimitExceeded is a dispatcher's verdict or input that is too large or nests too deeply.
	ResourceLimitExceeded reason.Code = "runtime_error:resource_limit_exceeded"
	// TransformTargetForbidden is a transform whose path leaves the policy target.
	TransformTargetForbidden reason.Code = "runtime_error:transform_target_forbidden"
	// TransformInvalid is a transform whose path leads to no value in the policy target.
	TransformInvalid reason.Code = "runtime_error:transform_invalid"
	// RequestInvalid is a policy input, intervention point or mode that is malformed.
	RequestInvalid reason.Code = "runtime_error:request_invalid"
	// ResultInvalid is a reported result that is malformed, incomplete or at odds with its own policy input.
	ResultInvalid reason.Code = "result_invalid"
)

// runtimeErrorClass is the error class of every reserved reason, and what each starts with.
const runtimeErrorClass = "runtime_error"

// isReserved reports whether only a runtime, and no policy, may give this reason.
func isReserved(why string) bool { return strings.HasPrefix(why, runtimeErrorClass+":") }

func invalidOutput(format string, args ...any) *reason.Error {
	return reason.Refuse(PolicyOutputInvalid, format, args...)
}

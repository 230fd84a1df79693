package recorded

import "github.com/fluxseal/fluxseal/reason"

const (
	// NotCommitted is a sound report that shows no committed run of a step that the verifier requires.
	NotCommitted reason.Code = "required_step_not_committed"
)

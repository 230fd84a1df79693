package plan

import "github.com/fluxseal/fluxseal/reason"

// Plans.
const (
	// Invalid is a plan file that breaks the format's rules.
	Invalid reason.Code = "plan_invalid"
	// NoSuchStep is a step that the plan does not have.
	NoSuchStep reason.Code = "no_such_step"
	// InputMissing is an input or authorization file that a plan names and that is not there.
	InputMissing reason.Code = "input_missing"
	// InputNotAFile is an input or authorization that is a pipe, a device, or a link to a folder inside a folder.
	InputNotAFile reason.Code = "input_not_a_file"
	// InputHoldsLedger is an input that is the ledger's file, or a folder with that file in it.
	InputHoldsLedger reason.Code = "input_holds_ledger"
	// NoPredecessor is a later version of a plan whose previous version is unknown, or is not the one at hand.
	NoPredecessor reason.Code = "plan_predecessor_unknown"
	// NotASuccessor is a plan that changes what every version of a program must keep, or reuses an authorization.
	NotASuccessor reason.Code = "plan_not_a_successor"
)

// Why a step did not start.
const (
	// BundleRequired is a step with a bundle that was given no archive.
	BundleRequired reason.Code = "bundle_required"
	// StepRunning is a step whose last run has not ended, as far as can be told.
	StepRunning reason.Code = "step_running"
	// StepUnresolved is a step with a run that may or may not have taken effect, until it is reconciled.
	StepUnresolved reason.Code = "step_unresolved"
	// StepCommitted is a step that has taken effect under some version of its program, and may not repeat.
	StepCommitted reason.Code = "step_already_committed"
	// CommandNotStarted is a command that could not be found or executed; its run counts, as not committed.
	CommandNotStarted reason.Code = "command_not_started"
)

// How a step that started did not commit.
const (
	// StepNotCommitted is a command that ended with a status which the plan lists as proof that nothing happened.
	StepNotCommitted reason.Code = "step_not_committed"
	// StepTimedOut is a command that was stopped at its timeout, which leaves its run unresolved.
	StepTimedOut reason.Code = "step_timed_out"
	// OutcomeNotRecorded is a command that ran and whose outcome the ledger did not take.
	OutcomeNotRecorded reason.Code = "outcome_not_recorded"
	// NothingToReconcile is a step that has no unresolved run.
	NothingToReconcile reason.Code = "nothing_to_reconcile"
)

package program

import "github.com/fluxseal/fluxseal/reason"

// Programs.
const (
	// ProgramSignatureInvalid is a file that is not a signed program, or was changed after it was signed.
	ProgramSignatureInvalid reason.Code = "program_signature_invalid"
	// ProgramIssuerUntrusted is a program whose key is not trusted to authorize programs for its issuer.
	ProgramIssuerUntrusted reason.Code = "program_issuer_untrusted"
	// SchemaInvalid is a program that breaks the format's rules or, if it is signed, is not normalised.
	SchemaInvalid reason.Code = "program_schema_invalid"
	// ContextRequired is a context that is missing, malformed or not exactly the four expectations.
	ContextRequired reason.Code = "context_binding_required"
	// AuthorizerMismatch is a program from another authorizer than the one expected.
	AuthorizerMismatch reason.Code = "authorizer_mismatch"
	// ProgramIDMismatch is a program or report with another program id than the one expected.
	ProgramIDMismatch reason.Code = "program_id_mismatch"
	// TenantMismatch is a program or report for another tenant than the one expected.
	TenantMismatch reason.Code = "tenant_mismatch"
	// AuthorizationMismatch is a program with another authorization digest than the one expected.
	AuthorizationMismatch reason.Code = "authorization_mismatch"
	// AudienceMismatch is a program or report for another audience, such as another ledger.
	AudienceMismatch reason.Code = "audience_mismatch"
	// VerificationTimeInvalid is a time to verify at that is not a time.
	VerificationTimeInvalid reason.Code = "verification_time_invalid"
	// NotActive is a program whose valid_from has not come.
	NotActive reason.Code = "program_not_active"
	// Expired is a program at or past its expires_at.
	Expired reason.Code = "program_expired"
	// StorePolicyInvalid is a store's list of trusted keys that has the wrong shape or another role.
	StorePolicyInvalid reason.Code = "invalid_program_verification_policy"
)

// Actions.
const (
	// ActionTypeInvalid is an action whose action_type is not a dotted name and a version.
	ActionTypeInvalid reason.Code = "invalid_action_type"
	// ActionTypeUnknown is an action of a type that has no definition.
	ActionTypeUnknown reason.Code = "unknown_action_type"
	// ActionInvalid is an action with a missing or mistyped field, or a number that is not an integer.
	ActionInvalid reason.Code = "invalid_action"
)

// The envelope. Reports return these as they are.
const (
	// ArtifactShapeInvalid is a file that is not a JSON object with an issuer and a proof.
	ArtifactShapeInvalid reason.Code = "artifact_shape_invalid"
	// EnvelopeInvalid is an artifact of another format, or with a malformed issuer or proof.
	EnvelopeInvalid reason.Code = "artifact_signature_envelope_invalid"
	// ArtifactInvalid is JSON that has no one canonical form or is nested too deeply, or a pinned key that does not parse.
	ArtifactInvalid reason.Code = "artifact_invalid"
	// DigestMismatch is an artifact whose body is not the one that its proof names.
	DigestMismatch reason.Code = "digest_mismatch"
	// IssuerUntrusted is a key that is not trusted, in the role needed, for the issuer that it names.
	IssuerUntrusted reason.Code = "issuer_untrusted"
	// PinnedKeyInvalid is a trusted key that is not a usable Ed25519 key.
	PinnedKeyInvalid reason.Code = "pinned_key_invalid"
	// SignatureInvalid is a signature that the trusted key did not make.
	SignatureInvalid reason.Code = "signature_invalid"
)

// Building a report.
const (
	// ReportInputInvalid is a request for a report that has no snapshot.
	ReportInputInvalid reason.Code = "report_input_invalid"
	// IdentifierInvalid is a report id or relying party that is not an id.
	IdentifierInvalid reason.Code = "identifier_invalid"
	// ReportSignerInvalid is a signer that is malformed, or is not the report's relying party.
	ReportSignerInvalid reason.Code = "report_signer_invalid"
	// IntervalInvalid is a report interval that is malformed, or does not end after it starts.
	IntervalInvalid reason.Code = "interval_invalid"
	// InstantInvalid is a time that does not exist or is not written as the format needs.
	InstantInvalid reason.Code = "instant_invalid"
	// ReportTimeInvalid is a report generated before its interval ends.
	ReportTimeInvalid reason.Code = "report_time_invalid"
	// VerificationInvalid is a request for a report whose program was not verified.
	VerificationInvalid reason.Code = "program_verification_invalid"
	// SnapshotInvalid is a report snapshot of the wrong shape.
	SnapshotInvalid reason.Code = "report_snapshot_invalid"
	// SnapshotMarkerInvalid is a report snapshot that was changed after it was marked.
	SnapshotMarkerInvalid reason.Code = "report_snapshot_marker_invalid"
	// SnapshotOrderInvalid is a report snapshot whose occurrences are not sorted.
	SnapshotOrderInvalid reason.Code = "report_snapshot_order_invalid"
	// SnapshotBindingInvalid is a report snapshot that holds the state of another program or tenant.
	SnapshotBindingInvalid reason.Code = "report_snapshot_binding_invalid"
	// RuntimeStateInvalid is a runtime state of the wrong shape.
	RuntimeStateInvalid reason.Code = "runtime_state_invalid"
	// RuntimeStatusInvalid is a stored status that is not current at the end of the report's interval.
	RuntimeStatusInvalid reason.Code = "runtime_status_invalid"
	// RuntimeSupersessionInvalid is a runtime state whose status and successor disagree.
	RuntimeSupersessionInvalid reason.Code = "runtime_supersession_invalid"
	// RuntimeBudgetInvalid is a runtime state whose budgets are overdrawn or are not the program's.
	RuntimeBudgetInvalid reason.Code = "runtime_budget_invalid"
	// RuntimeProgramMismatch is a runtime state that is not that of the verified program.
	RuntimeProgramMismatch reason.Code = "runtime_program_mismatch"
	// ReportIntervalInvalid is an interval that does not include the program's registration.
	ReportIntervalInvalid reason.Code = "report_interval_invalid"
	// InventoryMismatch is a list of occurrences that is not as long as the state says, or is past the program's ceiling.
	InventoryMismatch reason.Code = "occurrence_inventory_mismatch"
	// OccurrenceInvalid is an occurrence of the wrong shape.
	OccurrenceInvalid reason.Code = "occurrence_invalid"
	// OccurrenceDuplicated is an occurrence id or admission id that is listed twice.
	OccurrenceDuplicated reason.Code = "occurrence_duplicated"
	// OccurrenceTimeInvalid is an occurrence whose times are out of order or outside the report's interval.
	OccurrenceTimeInvalid reason.Code = "occurrence_time_invalid"
	// OccurrenceChargeInvalid is an occurrence whose charges are not sorted or repeat a budget.
	OccurrenceChargeInvalid reason.Code = "occurrence_charge_invalid"
	// OccurrenceProgramMismatch is an occurrence of another program or tenant.
	OccurrenceProgramMismatch reason.Code = "occurrence_program_mismatch"
	// OccurrenceNodeUnknown is an occurrence of a node that the program lacks.
	OccurrenceNodeUnknown reason.Code = "occurrence_node_unknown"
	// OccurrenceChargeMismatch is an occurrence whose charges are not its node's.
	OccurrenceChargeMismatch reason.Code = "occurrence_charge_mismatch"
	// OccurrenceCeilingInvalid is more occurrences of a node, or more open at once, than the program allows.
	OccurrenceCeilingInvalid reason.Code = "occurrence_ceiling_invalid"
	// BudgetReconciliationInvalid is a budget whose use is not what its occurrences add up to.
	BudgetReconciliationInvalid reason.Code = "budget_reconciliation_invalid"
)

// Verifying a report.
const (
	// ReportContextRequired is a check of a report that lacks a trusted key or an expectation.
	ReportContextRequired reason.Code = "verification_context_required"
	// ReportSchemaInvalid is a report with a missing, unknown or malformed member, or whose issuer is not its relying party.
	ReportSchemaInvalid reason.Code = "report_schema_invalid"
	// ReportSupersessionInvalid is a report whose status and supersession disagree, with each other or with the program.
	ReportSupersessionInvalid reason.Code = "report_supersession_invalid"
	// ReportBucketsInvalid is a report whose occurrences are malformed, do not add up, or are not what the program allows.
	ReportBucketsInvalid reason.Code = "report_node_buckets_invalid"
	// ReportBudgetsInvalid is a report whose budgets are malformed, do not add up, or are not the program's.
	ReportBudgetsInvalid reason.Code = "report_budget_usage_invalid"
	// ReportIDMismatch is a report with another id than the one expected.
	ReportIDMismatch reason.Code = "report_id_mismatch"
	// RelyingPartyMismatch is a report from another relying party than the one expected.
	RelyingPartyMismatch reason.Code = "relying_party_mismatch"
	// ProgramVersionMismatch is a report on another version of the program.
	ProgramVersionMismatch reason.Code = "program_version_mismatch"
	// ProgramDigestMismatch is a report on a program with another digest.
	ProgramDigestMismatch reason.Code = "program_digest_mismatch"
	// SubjectMismatch is a report for another subject than the one expected.
	SubjectMismatch reason.Code = "subject_mismatch"
	// ReportIntervalMismatch is a report on another interval than the one expected.
	ReportIntervalMismatch reason.Code = "report_interval_mismatch"
	// RuntimeStateDigestMismatch is a report on another runtime state than the one expected.
	RuntimeStateDigestMismatch reason.Code = "runtime_state_digest_mismatch"
	// InventoryDigestMismatch is a report on other occurrences than those expected.
	InventoryDigestMismatch reason.Code = "occurrence_inventory_digest_mismatch"
	// SnapshotMarkerMismatch is a report on another snapshot than the one expected.
	SnapshotMarkerMismatch reason.Code = "report_snapshot_marker_mismatch"
	// ReportInFuture is a report dated later than the verifier's clock.
	ReportInFuture reason.Code = "report_generated_in_future"
	// ReportStale is a report older than the verifier allows.
	ReportStale reason.Code = "report_stale"
)

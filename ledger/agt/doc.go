// Package agt holds the verdicts, evidence, identities, audit records and telemetry of Microsoft's
// Agent Governance Toolkit (AGT-EVIDENCE 1.0, Agent Control Specification 0.3.1). It does no I/O.
//
// A dispatcher judges an [Input] and answers with a [Verdict], which may carry [Evidence]: a pointer
// to a proof. Nothing here fetches or checks that proof, so evidence shows only what a dispatcher said.
// [Evaluate] checks such an answer, applies its transform and derives the two identities. Any fault
// gives a denial with a reserved reason, no evidence and no identities.
//
// An [AuditRecord] is what a host keeps of one evaluation. [Decided] makes the record of one of
// fluxseal's own decisions, and [Reported] that of somebody else's. [AuditRecord.Emit] sends the
// telemetry for either, which never holds a pointer's URL.
//
// The package is stricter than the toolkit's engine in two ways: artefacts and pointers must have the
// syntax that AGT-EVIDENCE asks for, and a repeated member name is an error. It also keeps members of
// evidence that it does not know, which the engine drops.
package agt

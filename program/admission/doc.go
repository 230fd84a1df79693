// Package admission decides whether an action may start, and keeps count, on a ledger.
//
// It is the runtime of EP-BOUNDED-EXECUTION-PROGRAM-v1. A [Store] registers signed programs and
// takes each action through three steps:
//
//	Reserve        checks a [Snapshot] of the action against a node, and sets its charges aside
//	Begin          checks that all still holds, and spends the right to act, once
//	RecordOutcome  says what came of it
//
// The action may start only after Begin has returned nil. From then on nothing is given back: an
// occurrence whose outcome is unknown keeps its charges and its concurrency slot until it is
// reconciled. An admission that belongs to no program takes the ordinary path, which is closed for
// good to any authorization that a program has claimed.
//
// # Transactions
//
// Each operation is one ledger transaction, durable before it returns, and appends one record to
// the log whether it passes or is refused. A refusal changes nothing else, with two exceptions: a
// status that was newly observed is stored, and a Begin that is refused for status or currentness
// releases its reservation. After [ledger.CommitUnknown], read the [Record] to learn what happened.
//
// # What a caller cannot choose
//
// The clock is the ledger's. The trusted keys and the three sources (status, action match and
// currentness) belong to whoever opens the store. Sources are asked before the transaction starts,
// and one that fails, panics or takes longer than [SourceTimeout] has said nothing, which refuses.
package admission

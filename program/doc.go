// Package program signs and verifies Bounded Execution Programs (EP-BOUNDED-EXECUTION-PROGRAM-v1)
// and the reports on them (EP-BOUNDED-EXECUTION-REPORT-v1). It does no I/O.
//
// A [Program] is a graph of actions with budgets and ceilings, valid for one audience and one span
// of time. A signature on it stops no replay: package admission enforces it against shared state,
// and package plan compiles one from a file that people write.
//
// # The envelope
//
// Programs and reports are closed JSON objects. With J(v) for the RFC 8785 bytes of v:
//
//	body      = payload + {"issuer": {"id", "key_id"}}
//	signature = Ed25519(body["@version"] || 0x00 || J(body))
//	artifact  = body + {"proof": {"algorithm": "Ed25519", "key_id", "body_digest", "signature_b64u"}}
//
// A program's digest is the SHA-256 of J(body). A report's is that of J(artifact), proof included.
// White space, member order and the spelling of numbers therefore change nothing. A repeated member
// name, a lone surrogate or nesting beyond [MaxDepth] is refused.
//
// # Trust
//
// [Verify] and [VerifyReport] return data only when a key in the caller's [Pins] signed it and every
// expectation holds. Anything else is a [reason.Error] with the code that the format assigns.
//
// # Limits
//
// Every program and report that the formats allow fits in [MaxProgramSize] and [MaxReportSize].
package program

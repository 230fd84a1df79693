// Package predicate holds what a FLUX bundle claims: its manifest, its Merkle root and proofs, and
// the in-toto Statement about its archive. It does no I/O and trusts nothing: a parsed claim is
// only well formed, and package verifier says whether it is true and who made it.
//
// # Bytes
//
// A manifest and a Statement are written exactly as the FLUX reference toolchain writes them, so
// that a signature on one tool's manifest holds for the other's: members in code-point order, two
// spaces of indentation, ASCII only, and one final newline. Any layout is read. A member that is
// unknown, repeated, missing or null is refused, so that no two readers can disagree.
//
// # Merkle root
//
// The tree has the shape of RFC 6962 §2.1, over the files in code-point order of their paths:
//
//	leaf = SHA-256(0x00 ‖ path ‖ 0x00 ‖ SHA-256(contents))
//	node = SHA-256(0x01 ‖ left ‖ right)
//
// The root identifies the contents. It does not depend on the bundle's name or on compression.
package predicate

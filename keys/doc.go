// Package keys reads keys, and writes and reads each signature format in one place.
//
// # Signing
//
// [Open] turns a key file, an SSH agent's key or a plugin's into a [Signer], and [OpenKeyless] an
// OIDC identity. [SignStatement] and [Sign] write signature files. Only a keyless signer, a timestamp
// URL and [Repository.Fetch] use the network, and only the first publishes anything.
//
// # Verifying
//
// [ParseSignatures] reads any [Format]. A [Message] takes the signed bytes in one pass, and keeps
// only the hashes that those signatures need. [Signature.Verify] then returns what is proven under a
// [Trust], which is the only way to get at a signer or a Statement. Roles, thresholds and revocation
// are the business of package policy.
//
// # What is accepted
//
//	P-256    ECDSA with SHA-256
//	P-384    ECDSA with SHA-256 or SHA-384
//	P-521    ECDSA with SHA-256 or SHA-512
//	RSA      PKCS #1 v1.5 with SHA-256, and 2,048 to 16,384 bits
//	Ed25519  pure or prehashed, and no key of small order
//
// A Sigstore bundle may also use the SHA-2 hash that it states. An SSH signature uses SSH's
// algorithms, but never SHA-1, and one by a security key must show that the token was touched.
// A bundle's hint and an envelope's keyid are not signed, so they only say which key to try first.
//
// # One signature, one purpose
//
// A key that signs plain bytes could be made to sign another protocol's input. So bytes that begin
// like DSSE, SSHSIG, an SSH login or certificate, an execution program or a ledger checkpoint are
// neither signed nor verified as a plain message. An envelope must hold an in-toto Statement, and an
// SSH signature must have the expected namespace.
package keys

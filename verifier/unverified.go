package verifier

import (
	"slices"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// An UnverifiedSignature is what a signature file says of itself. Anyone can write one.
type UnverifiedSignature struct {
	File   string      `json:"file"`
	Format keys.Format `json:"format,omitzero"`
	// KeyID is the SHA-256 of the key that the signature names, which 'key show' prints too.
	KeyID predicate.Digest `json:"key_id,omitzero"`
	// Fingerprint is set if any SSH signature holds the key, Principals for a certificate, and Identity if keyless.
	Fingerprint string         `json:"fingerprint,omitzero"`
	Principals  []string       `json:"principals,omitempty"`
	Identity    *keys.Identity `json:"identity,omitzero"`
	// Problem says why the signature could not hold for this bundle, whoever made it.
	Problem string `json:"problem,omitzero"`
}

// Unverified lists what signature files claim, without checking any signature.
func (b *Bundle) Unverified(files []SignatureFile) []UnverifiedSignature {
	listed, fingerprints := []UnverifiedSignature{}, map[predicate.Digest]string{}
	for _, c := range parseClaims(files) {
		s := UnverifiedSignature{File: c.report.File, Format: c.report.Format}
		if c.err == nil {
			claimed := c.signature.Unverified()
			s.KeyID, s.Identity = claimed.KeyID, claimed.Identity
			if !claimed.Key.IsZero() {
				s.KeyID, s.Fingerprint = claimed.Key.ID(), claimed.Key.Fingerprint()
				fingerprints[s.KeyID] = s.Fingerprint
			}
			if claimed.Certificate != nil {
				s.Principals = claimed.Certificate.Principals
			}
			if c.signature.IsStatement() {
				c.err = b.checkStatement(claimed.Statement)
			}
		}
		if c.err != nil {
			s.Problem = c.err.Error()
		}
		listed = append(listed, s)
	}
	for i := range listed {
		listed[i].Fingerprint = fingerprints[listed[i].KeyID]
	}
	return listed
}

func (b *Bundle) checkStatement(payload []byte) error {
	statement, err := predicate.ParseStatement(payload)
	if err != nil {
		return err
	}
	return statement.Check(b.Statement())
}

// Prove returns a proof, for [Verifier.Proof], that the file at path belongs to the bundle. Of the
// signature files it takes those that hold this bundle's Statement and nothing else, so that the
// proof tells of no other release.
func (b *Bundle) Prove(path string, files []SignatureFile) (*predicate.Proof, error) {
	proof, err := b.Manifest.Prove(path)
	if err != nil {
		return nil, err
	}
	foreign := func(s *keys.Signature) bool { return b.checkStatement(s.Unverified().Statement) != nil }
	for _, file := range files {
		if signatures, err := keys.ParseSignatures(file.Name, file.Data); err == nil && !slices.ContainsFunc(signatures, foreign) {
			proof.Signatures = append(proof.Signatures, file.Data)
		}
	}
	if len(proof.Signatures) == 0 {
		return nil, reason.Refuse(NoSignature, "there is no signed Statement for this archive, so a proof would prove nothing").
			WithHint("run 'fluxseal sign' on the archive first, or name its .sigstore.json with --signature")
	}
	return proof, nil
}

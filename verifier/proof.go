package verifier

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxProofSize is the largest proof file, in bytes.
const MaxProofSize = 32 << 20

// ProofOptions adjust the verification of a proof. The zero value is ready to use.
type ProofOptions struct {
	Expect Expect
	// Path, if set, is where in the bundle the file must be.
	Path string
}

// A ProofResult is the outcome for a proof. The bundle is described only for a pass.
type ProofResult struct {
	// Path is where in the bundle the proof puts the file, and Digest is that of the file given.
	Path   string           `json:"path,omitzero"`
	Digest predicate.Digest `json:"digest,omitzero"`

	Name          string            `json:"name,omitzero"`
	MerkleRoot    predicate.Digest  `json:"merkle_root,omitzero"`
	ArchiveDigest predicate.Digest  `json:"archive_digest,omitzero"`
	Profile       predicate.Profile `json:"profile,omitzero"`
	Tally
}

// Proof passes a file that a proof places in a bundle whose Statement enough owners have signed.
// With no archive to check it against, that Statement is taken at its signers' word.
// The result is never nil.
func (v *Verifier) Proof(ctx context.Context, proofFile []byte, file io.Reader, options ProofOptions) (*ProofResult, error) {
	if len(proofFile) > MaxProofSize {
		return &ProofResult{}, reason.Refuse(reason.LimitExceeded, "the proof has %d bytes, and the limit is %d", len(proofFile), MaxProofSize)
	}
	result, h := &ProofResult{}, &hearing{}
	proof, err := predicate.ParseProof(proofFile)
	contents, start := sha256.New(), &head{limit: maxExplainedStream}
	if err == nil {
		err = drain(ctx, file, contents, start)
	}
	var statement *predicate.Statement
	if h.failure = err; err == nil {
		result.Path, result.Digest = proof.Path, predicate.Digest(contents.Sum(nil))
		h.evidence, h.claims = proofFile, v.examineProof(ctx, proof, result.Digest, start, options.Expect)
		if options.Path != "" && proof.Path != options.Path {
			h.failure = reason.Refuse(predicate.ProofMismatch, "the proof is for %q, not the expected %q", proof.Path, options.Path)
		}
		statement = v.agree(h.claims)
		h.then = func() error { return v.rule.CheckProfile(statement.Predicate.Profile) }
	}
	h.record = ledger.Record{Action: "verify-proof", Subject: result.Path, Digests: known(result.Digest)}
	if statement != nil {
		h.record.Digests = append(h.record.Digests, statement.Predicate.MerkleRoot)
	}
	if result.Tally, err = v.decide(ctx, h); err == nil {
		result.Name, result.ArchiveDigest = statement.Name, statement.Archive
		result.MerkleRoot, result.Profile = statement.Predicate.MerkleRoot, statement.Predicate.Profile
	}
	return result, err
}

func (v *Verifier) examineProof(ctx context.Context, proof *predicate.Proof, digest predicate.Digest, start *head, expect Expect) []*claim {
	files := make([]SignatureFile, len(proof.Signatures))
	for i, data := range proof.Signatures {
		files[i] = SignatureFile{Name: fmt.Sprintf("signature %d", i+1), Data: data}
	}
	claims, trust := parseClaims(files), v.trustNow()
	examine(ctx, claims, func(c *claim) error {
		c.file = nil // The proof is the evidence.
		signed, err := v.examineStatement(c, trust)
		if err != nil {
			return err
		}
		if err = proof.Check(digest, signed); err == nil {
			return expect.check(signed)
		}
		for _, r := range respellings(start.data) {
			if !start.cut && proof.Check(predicate.DigestOf(r.data), signed) == nil {
				return errTextChanged("file", r)
			}
		}
		return err
	})
	return claims
}

// agree leaves the claims for one Statement alone, and returns it. Two bundles may hold the same
// files under different names, and signatures on different Statements must not add up.
func (v *Verifier) agree(claims []*claim) *predicate.Statement {
	groups := map[predicate.Digest][]*claim{}
	for _, c := range claims {
		if c.err == nil {
			groups[c.contents] = append(groups[c.contents], c)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	now := v.now()
	strength := func(group []*claim) int {
		return len(ownersOf(slices.DeleteFunc(slices.Clone(group), func(c *claim) bool {
			return !v.rule.Heeds(c.signer.Owner) || c.signer.Check(policy.BundleSigner, now) != nil
		})))
	}
	best := slices.MaxFunc(slices.Collect(maps.Values(groups)), func(a, b []*claim) int {
		return cmp.Or(strength(a)-strength(b), cmp.Compare(a[0].contents.Hex(), b[0].contents.Hex()))
	})[0]
	for _, c := range claims {
		if c.err == nil && c.contents != best.contents {
			c.err = reason.Refuse(predicate.SubjectMismatch, "the signature is on another Statement than the proof's others")
		}
	}
	return best.statement
}

package verifier

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// Expect says which bundle is wanted. Without it, any that the policy's owners ever signed will pass.
type Expect struct {
	// Name needs a signed Statement. A signature on the manifest does not cover the name, and so
	// does not count when one is expected.
	Name string
	// Root is the Merkle root, which fixes every file.
	Root predicate.Digest
}

func (e Expect) check(statement *predicate.Statement) error {
	if root := statement.Predicate.MerkleRoot; !e.Root.IsZero() && root != e.Root {
		return reason.Refuse(RootMismatch, "the bundle's Merkle root is %s, not the expected %s", root, e.Root).
			WithHint("this is another bundle, or another version of it")
	}
	if e.Name != "" && statement.Name != e.Name {
		return reason.Refuse(NameMismatch, "the bundle is called %q, not the expected %q", statement.Name, e.Name).
			WithHint("this is another bundle, whatever its file is called")
	}
	return nil
}

// ArchiveOptions adjust the verification of one archive. The zero value is ready to use.
type ArchiveOptions struct {
	// Read.Stage, if set, is committed after a pass. The caller discards it.
	Read   ReadOptions
	Expect Expect
	// Watch, if set, wraps each archive's reader, so that a caller can show progress.
	Watch func(io.Reader) io.Reader
}

func (o ArchiveOptions) watched(archive io.Reader) io.Reader {
	if o.Watch == nil {
		return archive
	}
	return o.Watch(archive)
}

// A Result is the outcome for an archive. After a refusal it holds what was found out, to be shown
// and not to be relied on.
type Result struct {
	// Bundle is set only for a pass.
	Bundle *Bundle `json:"-"`

	Name          string            `json:"name,omitzero"`
	MerkleRoot    predicate.Digest  `json:"merkle_root,omitzero"`
	ArchiveDigest predicate.Digest  `json:"archive_digest,omitzero"`
	Profile       predicate.Profile `json:"profile,omitzero"`
	Files         int               `json:"files,omitzero"`
	Tally
	Warnings []reason.Finding `json:"warnings,omitempty"`
}

// Archive reads an archive once, and passes it if it is sound and enough of the signatures count.
// The result is never nil.
func (v *Verifier) Archive(ctx context.Context, archive io.Reader, signatures []SignatureFile, options ArchiveOptions) (*Result, error) {
	result := &Result{}
	claims := parseClaims(signatures)
	whole := keys.NewHashedMessage(func() predicate.Digest { return result.ArchiveDigest }, signaturesOf(claims)...)
	whole.ExpectSize(files.SizeOf(archive))
	b, err := result.read(ctx, io.TeeReader(options.watched(archive), whole), options.Read)

	h := &hearing{record: result.record("verify"), failure: err}
	if err == nil {
		h.claims = claims
		h.failure = cmp.Or(v.examineBundle(ctx, b, whole, claims, options.Expect), options.Expect.check(b.Statement()))
		h.then = func() error {
			return cmp.Or(checkNameSigned(options.Expect, claims), v.rule.CheckProfile(b.Manifest.Attestation.Profile))
		}
	}
	result.Tally, err = v.decide(ctx, h)
	return result, result.finish(b, err, options.Read.Stage)
}

func (v *Verifier) examineBundle(ctx context.Context, b *Bundle, whole *keys.Message, claims []*claim, expect Expect) error {
	actual := b.Statement()
	statementBytes, err := actual.Bytes()
	if err != nil {
		for _, c := range claims {
			c.err = err
		}
		return err
	}
	trust, contents := v.trustNow(), predicate.DigestOf(statementBytes)
	manifest, statement := keys.MessageOf(b.ManifestBytes), keys.MessageOf(statementBytes)
	covers := map[*keys.Message]Coverage{manifest: CoversManifest, statement: CoversStatement, whole: CoversArchive}

	examine(ctx, claims, func(c *claim) error {
		c.contents = contents
		if c.signature.IsStatement() {
			signed, err := v.examineStatement(c, trust)
			if err != nil {
				return err
			}
			return checkSigned(signed, actual)
		}
		verified, err := v.verify(c, trust, c.crowd, manifest, statement, whole)
		if err != nil {
			return err
		}
		c.report.Covers = covers[verified.Message]
		if err := v.attribute(c, verified); err != nil || expect.Name == "" || verified.Message != manifest {
			return err
		}
		return errNameUnsigned("a signature on the manifest does not cover the bundle's name")
	})
	v.explainText(claims, trust, signedText{"manifest", b.ManifestBytes}, signedText{"Statement", statementBytes})
	return nil
}

// checkSigned holds a signed Statement against the one derived from the archive.
func checkSigned(signed, actual *predicate.Statement) error {
	mismatch := reason.Of(signed.Check(actual))
	switch {
	case mismatch == nil:
		return nil
	case signed.Archive == actual.Archive:
		return mismatch.WithHint("its signer vouched for something that is not so: have the archive signed again, with 'fluxseal sign'")
	case signed.Predicate.MerkleRoot == actual.Predicate.MerkleRoot:
		return mismatch.WithHint("this archive is not the one that was signed, though it holds the same files: get the original, or have this one signed")
	}
	return mismatch.WithHint("this archive is not the one that was signed: it was changed since, or the signature belongs to another release")
}

// examineStatement returns the FLUX Statement that a signer of the policy signed, whatever it is about.
func (v *Verifier) examineStatement(c *claim, trust keys.Trust) (*predicate.Statement, error) {
	verified, err := v.findSigner(c, trust, c.crowd, c.signature.VerifyStatementUnsafe)
	if err != nil {
		return nil, err
	}
	if err := v.attribute(c, verified); err != nil {
		return nil, err
	}
	signed, err := predicate.ParseStatement(verified.Statement)
	if err != nil {
		return nil, err
	}
	return signed, c.setStatement(signed)
}

func checkNameSigned(expect Expect, claims []*claim) error {
	vouches := func(c *claim) bool {
		redundant := reason.Is(c.err, DuplicateKey) || reason.Is(c.err, DuplicateOwner)
		return c.report.Covers == CoversStatement && (c.err == nil || redundant)
	}
	if expect.Name == "" || slices.ContainsFunc(claims, vouches) {
		return nil
	}
	return errNameUnsigned("no signed Statement vouches for the bundle's name")
}

func errNameUnsigned(message string) error {
	return reason.Refuse(NameUnsigned, "%s", message).WithHint("ask for a signature in the sigstore format, or expect the Merkle root and not the name")
}

func (r *Result) read(ctx context.Context, archive io.Reader, options ReadOptions) (b *Bundle, err error) {
	if b, r.ArchiveDigest, err = readBundle(ctx, archive, options); err == nil {
		r.Name, r.MerkleRoot, r.Profile = b.Name, b.Manifest.MerkleRoot, b.Manifest.Attestation.Profile
		r.Files, r.Warnings = len(b.Manifest.Files), b.Warnings
	}
	return b, err
}

func (r *Result) record(action string) ledger.Record {
	return ledger.Record{Action: action, Subject: r.Name, Digests: known(r.ArchiveDigest, r.MerkleRoot)}
}

func (r *Result) finish(b *Bundle, verdict error, stage *Stage) error {
	if verdict == nil && stage != nil {
		verdict = stage.Commit()
	}
	if verdict == nil {
		r.Bundle = b
	}
	return verdict
}

// An IntegrityChecker is [Integrity] with a ledger. Its pass is no acceptance: anyone can make an
// archive that agrees with itself. It is safe for concurrent use.
type IntegrityChecker struct{ recorder }

// NewIntegrityChecker returns a checker whose records are of the kind [ledger.KindIntegrity].
func NewIntegrityChecker(options Options) (*IntegrityChecker, error) {
	r, err := options.recorder()
	if err != nil {
		return nil, err
	}
	return &IntegrityChecker{r}, nil
}

// Archive checks that an archive holds what its manifest claims. The result is never nil.
func (c *IntegrityChecker) Archive(ctx context.Context, archive io.Reader, options ArchiveOptions) (*Result, error) {
	result := &Result{}
	if options.Expect.Name != "" {
		return result, reason.Misuse("only a signature can vouch for a bundle's name").WithHint("give a policy, or expect the Merkle root and not the name")
	}
	b, verdict := result.read(ctx, options.watched(archive), options.Read)
	if verdict == nil {
		verdict = options.Expect.check(b.Statement())
	}
	var seq *int64
	err := c.update(ctx, func(tx *ledger.Tx, _ time.Time) error {
		if tx != nil {
			record := result.record("verify")
			record.Kind = ledger.KindIntegrity
			record.SetOutcome(verdict)
			seq = new(tx.Append(record))
		}
		return nil
	})
	if err == nil {
		result.Record = seq
	}
	return result, result.finish(b, cmp.Or(err, verdict), options.Read.Stage)
}

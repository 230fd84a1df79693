package verifier

import (
	"context"
	"io"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// BlobOptions adjust the verification of a blob. The zero value is ready to use.
type BlobOptions struct {
	// Name is what the ledger calls the blob.
	Name string
	// PredicateType, if set, lets only a Statement of that type count.
	PredicateType string
}

// A BlobResult is the outcome for a blob.
type BlobResult struct {
	Digest predicate.Digest `json:"digest,omitzero"`
	Tally
}

// Blob passes any bytes that enough owners have signed, directly or as a subject of an in-toto
// Statement. It streams, and opens no archive: min_profile is applied only to what a signed manifest
// or FLUX Statement claims. The result is never nil.
func (v *Verifier) Blob(ctx context.Context, blob io.Reader, signatures []SignatureFile, options BlobOptions) (*BlobResult, error) {
	claims := parseClaims(signatures)
	message, start := keys.NewMessage(signaturesOf(claims)...), &head{limit: maxExplainedStream}
	if v.rule.MinProfile != predicate.Core {
		start.limit = maxInspected
	}
	message.ExpectSize(files.SizeOf(blob))
	if err := drain(ctx, blob, message, start); err != nil {
		tally, err := v.decide(ctx, &hearing{record: ledger.Record{Action: "verify-blob", Subject: options.Name}, failure: err})
		return &BlobResult{Tally: tally}, err
	}
	return v.decideBlob(ctx, message, start, claims, options)
}

// Digest is [Verifier.Blob] for a blob of which only the SHA-256 is at hand. A signature that needs
// more, such as pure Ed25519, is [reason.Unsupported].
func (v *Verifier) Digest(ctx context.Context, digest predicate.Digest, signatures []SignatureFile, options BlobOptions) (*BlobResult, error) {
	return v.decideBlob(ctx, keys.MessageWithDigest(digest), &head{cut: true}, parseClaims(signatures), options)
}

func (v *Verifier) decideBlob(ctx context.Context, message *keys.Message, start *head, claims []*claim, options BlobOptions) (*BlobResult, error) {
	trust := v.trustNow()
	var stated predicate.Profile
	if v.rule.MinProfile != predicate.Core {
		stated = statedProfile(start.data)
	}
	examine(ctx, claims, func(c *claim) error {
		c.profile = stated
		if err := v.examineBlob(c, trust, message); err != nil {
			return err
		}
		switch want, got := options.PredicateType, c.report.PredicateType; {
		case want != "" && got == "":
			return reason.Refuse(predicate.PredicateTypeMismatch, "the signature holds no Statement, and one of the type %q is wanted", want)
		case want != "" && got != want:
			return reason.Refuse(predicate.PredicateTypeMismatch, "the Statement's predicate type is %.200q, not %q", got, want)
		case c.profile != "":
			return v.rule.CheckProfile(c.profile)
		}
		return nil
	})
	if !start.cut {
		v.explainText(claims, trust, signedText{"file", start.data})
	}
	result := &BlobResult{Digest: message.Digest()}
	var err error
	result.Tally, err = v.decide(ctx, &hearing{
		record: ledger.Record{Action: "verify-blob", Subject: options.Name, Digests: known(result.Digest)},
		claims: claims,
	})
	return result, err
}

func (v *Verifier) examineBlob(c *claim, trust keys.Trust, message *keys.Message) error {
	verified, err := v.verify(c, trust, c.crowd, message)
	if err != nil {
		return err
	}
	c.report.Covers, c.contents = CoversBlob, message.Digest()
	if err := v.attribute(c, verified); err != nil || verified.Statement == nil {
		return err
	}
	return c.setAnyStatement(verified.Statement)
}

// setAnyStatement is setStatement for an in-toto Statement that may be of any type.
func (c *claim) setAnyStatement(payload []byte) error {
	if statement, err := predicate.ParseStatement(payload); err == nil {
		return c.setStatement(statement)
	}
	var other struct {
		PredicateType string `json:"predicateType"`
	}
	if err := json.Unmarshal(payload, &other); err != nil {
		return reason.Refuse(predicate.StatementInvalid, "not an in-toto Statement: %w", err)
	}
	c.report.Covers, c.report.PredicateType, c.contents = CoversStatement, other.PredicateType, predicate.DigestOf(payload)
	return nil
}

// drain copies all of r to the writers, unless ctx ends first.
func drain(ctx context.Context, r io.Reader, writers ...io.Writer) error {
	const stride = 16 << 20
	w, buffer := io.MultiWriter(writers...), make([]byte, 128<<10)
	for {
		n, err := io.CopyBuffer(w, io.LimitReader(r, stride), buffer)
		if err != nil || n < stride {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

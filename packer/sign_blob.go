package packer

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// BlobOptions say who signs a plain file, and how.
type BlobOptions struct {
	keys.SignOptions
	Signer keys.Signer
	// Format defaults to SSH for a key that came from SSH, unless Path ends in .json or there is a
	// timestamp, and to Sigstore otherwise.
	Format keys.Format
	// Path is the signature file. If it is empty, none is written.
	Path string
	// Ledger, if set, records the signing or its refusal. The signature is not released before that.
	Ledger *ledger.Ledger
}

// A SignedBlob is the digest of a plain file, and its new signature.
type SignedBlob struct {
	Digest    predicate.Digest
	Signature Signature
}

// SignBlob signs the bytes of blob, which the ledger calls by the given name. Memory is constant
// with an ECDSA or RSA key file, and in the SSH format; otherwise [keys.MaxWholeMessage] applies.
func SignBlob(ctx context.Context, name string, blob io.Reader, options BlobOptions) (*SignedBlob, error) {
	if options.Signer == nil {
		return nil, reason.Misuse("signing needs a key")
	}
	job := job{options.Signer, cmp.Or(options.Format, options.defaultFormat()), options.SignOptions}
	if err := keys.CheckFormat(job.signer, job.format, job.options); err != nil {
		return nil, err
	}
	record := signing{ledger: options.Ledger, action: "sign-blob", subject: name, signers: []keys.Signer{job.signer}, write: options.Path != ""}
	message := keys.NewMessageToSign(job.signer, job.format)
	if _, err := io.Copy(cancellableWriter{ctx, message}, blob); err != nil {
		return nil, record.finish(ctx, nil, err)
	}
	record.digests = []predicate.Digest{message.Digest()}
	made, err := keys.Sign(ctx, job.signer, job.format, message, job.options)
	if err != nil {
		return nil, record.finish(ctx, nil, err)
	}
	signature, err := job.describe(made, SubjectBlob)
	signature.Path = options.Path
	if err := record.finish(ctx, []Signature{signature}, err); err != nil {
		return nil, err
	}
	return &SignedBlob{Digest: message.Digest(), Signature: signature}, nil
}

func (o BlobOptions) defaultFormat() keys.Format {
	suited := keys.DefaultFormats(o.Signer)
	wantsBundle := strings.HasSuffix(o.Path, ".json") || o.TimestampURL != ""
	if slices.Contains(suited, keys.SSH) && !wantsBundle {
		return keys.SSH
	}
	return suited[0]
}

type cancellableWriter struct {
	ctx context.Context
	w   io.Writer
}

func (c cancellableWriter) Write(data []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.w.Write(data)
}

package packer

import (
	"cmp"
	"context"
	"crypto"
	"io"
	"path/filepath"
	"slices"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// SignOptions say who signs a bundle, and how.
type SignOptions struct {
	Signers []keys.Signer
	// Formats are among Sigstore, SSH and Raw. The default is [keys.DefaultFormats] for each signer.
	Formats []keys.Format
	// TimestampURL names an RFC 3161 authority that stamps each Sigstore signature.
	TimestampURL string
	// ExpectRoot, if set, is the Merkle root that the bundle must have.
	ExpectRoot *predicate.Digest
	// Dir is the folder that takes the signature files. If it is empty, none is written.
	Dir string
	// Ledger, if set, records the signing or its refusal. No signature is released before that.
	Ledger *ledger.Ledger
}

// A Subject is the part of a release that a signature is over.
type Subject string

// What can be signed.
const (
	SubjectStatement Subject = "statement"
	SubjectManifest  Subject = "manifest"
	SubjectArchive   Subject = "archive"
	SubjectBlob      Subject = "blob"
)

// A Signature is one new signature file.
type Signature struct {
	// Path is where the file was written or, with no folder to write to, its name.
	Path    string
	File    []byte
	Format  keys.Format
	Subject Subject
	Key     keys.PublicKey
	// Identity is set for a keyless signature.
	Identity *keys.Identity

	hash   crypto.Hash
	claims keys.Claims
}

// Signed is a bundle and its new signatures. Beside an error it holds no signatures, and the bundle
// only if that passed its integrity check.
type Signed struct {
	Bundle     *verifier.Bundle
	Signatures []Signature
}

// A layout is one file that a format adds beside an archive: NAME.TAG and the suffix.
type layout struct {
	subject Subject
	suffix  string
}

func layoutsOf(format keys.Format) []layout {
	switch format {
	case keys.Sigstore:
		return []layout{{SubjectStatement, ".sigstore.json"}}
	case keys.SSH:
		return []layout{{SubjectManifest, ".ssh.sig"}, {SubjectArchive, ".ssh-archive.sig"}}
	case keys.Raw:
		return []layout{{SubjectManifest, ".raw.sig"}}
	default:
		return nil
	}
}

// A job is one signer and one format.
type job struct {
	signer  keys.Signer
	format  keys.Format
	options keys.SignOptions
}

// Check returns the error that signing would give for these options, whatever the bundle.
func (o SignOptions) Check() error {
	_, err := o.jobs()
	return err
}

func (o SignOptions) jobs() ([]job, error) {
	var jobs []job
	for _, signer := range o.Signers {
		formats := o.Formats
		if len(formats) == 0 {
			formats = keys.DefaultFormats(signer)
		}
		for _, format := range formats {
			if layoutsOf(format) == nil {
				return nil, reason.Misuse("%.40q is not a format for signing a bundle", format).WithHint("choose sigstore, ssh or raw")
			}
			next := job{signer: signer, format: format}
			// With no Sigstore format at all, the timestamp is refused instead of dropped.
			if format == keys.Sigstore || !slices.Contains(formats, keys.Sigstore) {
				next.options.TimestampURL = o.TimestampURL
			}
			if err := keys.CheckFormat(signer, format, next.options); err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(jobs, func(j job) bool { return j.format == format && j.signer.Public() == signer.Public() }) {
				jobs = append(jobs, next)
			}
		}
	}
	if len(jobs) == 0 {
		return nil, reason.Misuse("signing needs a key")
	}
	return jobs, nil
}

// Sign checks an archive's integrity, in one pass, and then signs it as [SignBundle] does.
// The name is what the ledger calls an archive that is refused.
func Sign(ctx context.Context, name string, archive io.Reader, read verifier.ReadOptions, options SignOptions) (*Signed, error) {
	if err := options.Check(); err != nil {
		return &Signed{}, err
	}
	bundle, err := verifier.Integrity(ctx, archive, read)
	if err != nil {
		return &Signed{}, signing{ledger: options.Ledger, action: "sign", subject: name, signers: options.Signers}.finish(ctx, nil, err)
	}
	return SignBundle(ctx, bundle, options)
}

// SignBundle signs a bundle that has just been packed or checked. It makes every signature or none.
// Each file is named NAME.TAG and a suffix, where TAG stands for the signer, so signing replaces only
// that signer's earlier files.
func SignBundle(ctx context.Context, bundle *verifier.Bundle, options SignOptions) (*Signed, error) {
	signed := &Signed{Bundle: bundle}
	jobs, err := options.jobs()
	if err != nil {
		return signed, err
	}
	root := bundle.Manifest.MerkleRoot
	var signatures []Signature
	if want := options.ExpectRoot; want != nil && *want != root {
		err = reason.Refuse(verifier.RootMismatch, "the Merkle root is %s, not the expected %s", root, want).
			WithHint("this is not the release that was reviewed; 'fluxseal diff' shows how two archives differ")
	} else {
		signatures, err = signAll(ctx, bundle, jobs, options.Dir)
	}
	err = signing{
		ledger: options.Ledger, action: "sign", subject: bundle.Name, signers: options.Signers, write: options.Dir != "",
		digests: []predicate.Digest{bundle.ArchiveDigest, root, predicate.DigestOf(bundle.ManifestBytes)},
	}.finish(ctx, signatures, err)
	if err == nil {
		signed.Signatures = signatures
	}
	return signed, err
}

func signAll(ctx context.Context, bundle *verifier.Bundle, jobs []job, dir string) ([]Signature, error) {
	statement, err := bundle.Statement().Bytes()
	if err != nil {
		return nil, err
	}
	messages := map[Subject]*keys.Message{
		SubjectManifest: keys.MessageOf(bundle.ManifestBytes),
		SubjectArchive:  keys.MessageWithDigest(bundle.ArchiveDigest),
	}
	var signatures []Signature
	for _, job := range jobs {
		for _, layout := range layoutsOf(job.format) {
			var made *keys.Signed
			if layout.subject == SubjectStatement {
				made, err = keys.SignStatement(ctx, job.signer, statement, job.options)
			} else {
				made, err = keys.Sign(ctx, job.signer, job.format, messages[layout.subject], job.options)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			signature, err := job.describe(made, layout.subject)
			if err != nil {
				return nil, err
			}
			signature.Path = filepath.Join(dir, bundle.Name+"."+signature.tag()+layout.suffix)
			signatures = append(signatures, signature)
		}
	}
	return signatures, nil
}

// describe reads a new signature back, as a verifier will.
func (j job) describe(made *keys.Signed, subject Subject) (Signature, error) {
	parsed, err := keys.ParseSignatures("the new signature", made.File)
	if err != nil {
		return Signature{}, err
	}
	claims := parsed[0].Unverified()
	return Signature{
		File: made.File, Format: j.format, Subject: subject, Key: j.signer.Public(), Identity: claims.Identity,
		hash: made.Hash, claims: claims,
	}, nil
}

// tag stays the same for a keyless signer, whose key does not.
func (s Signature) tag() string {
	if s.Identity != nil {
		return predicate.DigestOf([]byte(s.Identity.Issuer + "\x00" + s.Identity.Subject)).Hex()[:len(s.Key.Tag())]
	}
	return s.Key.Tag()
}

package keys

import (
	"cmp"
	"context"
	"crypto"

	"github.com/fluxseal/fluxseal/reason"
)

// SignOptions adjust a signature.
type SignOptions struct {
	// Namespace is that of an SSH signature. The default is [DefaultNamespace].
	Namespace string
	// TimestampURL names an RFC 3161 authority whose timestamp goes into a Sigstore bundle.
	// The authority sees only a digest of the signature.
	TimestampURL string
}

// Signed is a new signature.
type Signed struct {
	// File is the contents of the signature file.
	File []byte
	// Hash is the one that the key signed with, which stock tools may have to be told. It is zero
	// for Ed25519 and for the SSH format.
	Hash crypto.Hash
}

// CheckFormat returns the error that [Sign] would give for a format that does not suit the signer
// or the options, so that a caller can stop before any costly work.
func CheckFormat(signer Signer, format Format, opts SignOptions) error {
	_, keyless := signer.(*keylessSigner)
	switch format {
	case Sigstore, SSH, Raw, Legacy, Envelope:
	default:
		return reason.Misuse("%.40q is not a signature format", format).WithHint("choose sigstore, ssh or raw")
	}
	switch {
	case format != SSH && signer.Public().IsSecurityKey():
		return errSecurityKeyFormat()
	case format != Sigstore && keyless:
		return reason.Misuse("the %s format has no room for a keyless certificate", format).WithHint("use --format sigstore")
	case format != Sigstore && opts.TimestampURL != "":
		return reason.Misuse("the %s format has no room for a timestamp", format).WithHint("use --format sigstore")
	case format != SSH && opts.Namespace != "":
		return reason.Misuse("the %s format has no namespace", format).WithHint("use --format ssh")
	case opts.TimestampURL != "":
		return checkServiceURL(opts.TimestampURL, false)
	}
	return nil
}

// Sign signs a message, and refuses one that begins like another protocol's signing input. For the
// [Envelope] format the message must be an in-toto Statement. Only [SSH] can sign a message of which
// just the digest is known. No signature is returned without having been verified.
func Sign(ctx context.Context, signer Signer, format Format, message *Message, opts SignOptions) (*Signed, error) {
	if err := cmp.Or(CheckFormat(signer, format, opts), checkBlob(message.head)); err != nil {
		return nil, err
	}
	switch {
	case format == SSH:
		return signed(0)(signSSH(ctx, signer, message, cmp.Or(opts.Namespace, DefaultNamespace)))
	case message.blind:
		return nil, reason.Refuse(WrongPurpose, "a digest does not show what it is the digest of, so it is not signed").WithHint("give the file itself")
	case format == Envelope:
		statement, known := message.input(wholeMessage)
		if !known {
			return nil, message.errUnknown(wholeMessage)
		}
		return signStatement(ctx, signer, format, statement, opts)
	}
	value, h, err := signValue(ctx, signer, message)
	switch {
	case err != nil:
		return nil, err
	case format == Raw:
		return &Signed{File: value, Hash: h}, nil
	case format == Legacy:
		return signed(h)(marshalLegacy(value))
	}
	return signed(h)(marshalBundle(ctx, signer, nil, message, value, h, opts))
}

// SignStatement signs an in-toto Statement, byte for byte, as DSSE in a Sigstore bundle.
func SignStatement(ctx context.Context, signer Signer, statement []byte, opts SignOptions) (*Signed, error) {
	if err := CheckFormat(signer, Sigstore, opts); err != nil {
		return nil, err
	}
	return signStatement(ctx, signer, Sigstore, statement, opts)
}

func signStatement(ctx context.Context, signer Signer, format Format, statement []byte, opts SignOptions) (*Signed, error) {
	envelope := newEnvelope(inTotoPayloadType, statement)
	if _, err := envelope.subjects(); err != nil {
		return nil, err
	}
	value, h, err := signValue(ctx, signer, envelope.signed)
	switch {
	case err != nil:
		return nil, err
	case format == Envelope:
		return signed(h)(marshalEnvelope(statement, value, signer.Public()))
	}
	return signed(h)(marshalBundle(ctx, signer, statement, envelope.signed, value, h, opts))
}

// signed returns a function that turns a format's output into a result.
func signed(h crypto.Hash) func([]byte, error) (*Signed, error) {
	return func(file []byte, err error) (*Signed, error) {
		if err == nil && len(file) > MaxSignatureFileSize {
			err = reason.Refuse(reason.LimitExceeded, "the signature file would be past the limit of %d MiB", MaxSignatureFileSize>>20)
		}
		if err != nil {
			return nil, err
		}
		return &Signed{File: file, Hash: h}, nil
	}
}

// asDigestSigner returns nil for a signer that needs the whole message.
func asDigestSigner(signer Signer) digestSigner {
	if byDigest, ok := signer.(digestSigner); ok && signer.Public().kind != Ed25519 {
		return byDigest
	}
	return nil
}

// signValue makes a plain signature, and finds out which hash the signer used.
func signValue(ctx context.Context, signer Signer, message *Message) (value []byte, h crypto.Hash, err error) {
	whole, isWhole := message.input(wholeMessage)
	switch byDigest := asDigestSigner(signer); {
	case isWhole:
		value, err = signer.Sign(ctx, whole)
	case byDigest != nil:
		digest := message.Digest()
		value, err = byDigest.signDigest(ctx, digest[:])
	default:
		err = message.errUnknown(wholeMessage)
	}
	if err != nil {
		return nil, 0, err
	}
	h, valid := signer.Public().hashOf(message, value)
	if !valid {
		return nil, 0, errFaultySigner(signer)
	}
	return value, h, nil
}

func errFaultySigner(signer Signer) error {
	return reason.CannotCheck(SignerUnavailable, "the signer for %s returned a signature that does not verify", signer.Public()).
		WithHint("it must sign with ECDSA, RSA PKCS #1 v1.5 or Ed25519, with the key that it announced")
}

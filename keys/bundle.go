package keys

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/sign"
	"google.golang.org/protobuf/encoding/protojson"
)

const bundleMediaType = "application/vnd.dev.sigstore.bundle.v0.3+json"

// bundleHashes are the hashes with which a bundle may state the digest of its message.
var bundleHashes = [...]crypto.Hash{
	protocommon.HashAlgorithm_SHA2_256: crypto.SHA256,
	protocommon.HashAlgorithm_SHA2_384: crypto.SHA384,
	protocommon.HashAlgorithm_SHA2_512: crypto.SHA512,
}

func algorithmOfSize(size int) protocommon.HashAlgorithm {
	for algorithm, h := range bundleHashes {
		if h != 0 && h.Size() == size {
			return protocommon.HashAlgorithm(algorithm)
		}
	}
	return protocommon.HashAlgorithm_HASH_ALGORITHM_UNSPECIFIED
}

// parseBundle reads a Sigstore bundle of version 0.1 to 0.3.
func parseBundle(data []byte) ([]*Signature, error) {
	var message protobundle.Bundle
	if err := protojson.Unmarshal(data, &message); err != nil {
		return nil, malformed("Sigstore bundle", err)
	}
	signature, err := fromBundle(&message, Sigstore)
	if err != nil {
		return nil, malformed("Sigstore bundle", err)
	}
	return []*Signature{signature}, nil
}

func fromBundle(message *protobundle.Bundle, format Format) (*Signature, error) {
	entries := message.GetVerificationMaterial().GetTlogEntries()
	for _, entry := range entries {
		if err := checkLengths(entry.GetCanonicalizedBody()); err != nil {
			return nil, err
		}
	}
	unreadEntry := slices.ContainsFunc(entries, isUnreadableEntry)
	if unreadEntry {
		message.VerificationMaterial.TlogEntries = slices.DeleteFunc(entries, isUnreadableEntry)
	}
	parsed, err := bundle.NewBundle(message)
	if err != nil {
		return nil, err
	}
	material, err := parsed.VerificationContent()
	if err != nil {
		return nil, err
	}
	s := &Signature{
		format: format, bundle: parsed, certificate: material.Certificate(),
		hint: message.GetVerificationMaterial().GetPublicKey().GetHint(), unreadEntry: unreadEntry,
	}
	if envelope := message.GetDsseEnvelope(); envelope != nil {
		// With two, a timestamp on one could be taken for a timestamp on the other.
		if len(envelope.GetSignatures()) != 1 {
			return nil, errors.New("its envelope must hold exactly one signature")
		}
		s.value, s.envelope = envelope.GetSignatures()[0].GetSig(), newEnvelope(envelope.GetPayloadType(), envelope.GetPayload())
		return s, nil
	}
	s.value = message.GetMessageSignature().GetSignature()
	stated := message.GetMessageSignature().GetMessageDigest()
	if algorithm := int(stated.GetAlgorithm()); algorithm > 0 && algorithm < len(bundleHashes) {
		s.digest, s.digestHash = stated.GetDigest(), bundleHashes[algorithm]
	}
	if s.digest == nil || len(s.digest) != s.digestHash.Size() {
		return nil, errors.New("it states no SHA-2 digest of the message")
	}
	return s, nil
}

// isUnreadableEntry is true of what cosign 3.0 logs for an attestation in Rekor v2. sigstore-go refuses
// the whole bundle for it, though a key's signature needs no entry. Left out, it proves nothing.
func isUnreadableEntry(entry *protorekor.TransparencyLogEntry) bool {
	return entry.GetKindVersion().GetKind() == "dsse" && entry.GetKindVersion().GetVersion() == "0.0.2"
}

// marshalBundle wraps a signature, made with the hash h, on a Statement or else on the message.
func marshalBundle(ctx context.Context, signer Signer, statement []byte, message *Message, value []byte, h crypto.Hash, opts SignOptions) ([]byte, error) {
	out := &protobundle.Bundle{
		MediaType: bundleMediaType,
		VerificationMaterial: &protobundle.VerificationMaterial{Content: &protobundle.VerificationMaterial_PublicKey{
			PublicKey: &protocommon.PublicKeyIdentifier{Hint: signer.Public().hint()},
		}},
	}
	var content sign.Content = &sign.PlainData{}
	if statement != nil {
		content = &sign.DSSEData{Data: statement, PayloadType: inTotoPayloadType}
	}
	digest, _ := message.input(cmp.Or(h, crypto.SHA256))
	content.Bundle(out, value, digest, algorithmOfSize(len(digest)))

	if opts.TimestampURL != "" {
		if err := addTimestamp(ctx, out, opts.TimestampURL, value); err != nil {
			return nil, err
		}
	}
	if keyless, ok := signer.(*keylessSigner); ok {
		if err := keyless.certify(ctx, out, value, message); err != nil {
			return nil, err
		}
	}
	data, err := protojson.Marshal(out)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build, on purpose.
	return marshalLine(jsontext.Value(data))
}

package keys

import (
	"crypto"
	"crypto/x509"
	"errors"
	"strings"
	"time"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/signature"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxTrustedRootSize is the most bytes that a trusted root or a signing config may hold.
const MaxTrustedRootSize = 4 << 20

// A TrustedRoot lists the certificate authorities, logs and timestamp authorities of a Sigstore instance.
type TrustedRoot struct{ material *root.TrustedRoot }

// ParseTrustedRoot reads a trusted_root.json.
func ParseTrustedRoot(data []byte) (*TrustedRoot, error) {
	material, err := parseText(data, root.NewTrustedRootFromJSON)
	if err != nil {
		return nil, reason.Refuse(InvalidTrustedRoot, "not a Sigstore trusted root: %.300s", err.Error()).
			WithHint("get one with 'fluxseal trusted-root fetch'")
	}
	return &TrustedRoot{material}, nil
}

// parseText hands a text file to one of sigstore-go's parsers.
func parseText[T any](data []byte, parse func([]byte) (*T, error)) (*T, error) {
	data, err := text.Decode(data)
	if err != nil {
		return nil, err
	}
	return guarded(InvalidTrustedRoot, func() (*T, error) { return parse(data) })
}

// HasLogs reports whether the root lists a transparency log.
func (r *TrustedRoot) HasLogs() bool { return r != nil && len(r.material.RekorLogs()) > 0 }

// HasTimestampAuthorities reports whether the root lists a timestamp authority.
func (r *TrustedRoot) HasTimestampAuthorities() bool {
	return r != nil && len(r.material.TimestampingAuthorities()) > 0
}

// An Identity is whom a keyless certificate was issued to.
type Identity struct {
	// Issuer is the URL of the OIDC provider.
	Issuer string `json:"issuer"`
	// Subject is the certificate's alternative name: an email address, or a workflow's URL.
	Subject string `json:"subject"`
}

func (i Identity) String() string { return i.Subject + " (" + i.Issuer + ")" }

// identityOf returns nil for a certificate that does not name both parts.
func identityOf(leaf *x509.Certificate) *Identity {
	summary, err := certificate.SummarizeCertificate(leaf)
	if err != nil || summary.Issuer == "" || summary.SubjectAlternativeName == "" {
		return nil
	}
	return &Identity{Issuer: summary.Issuer, Subject: summary.SubjectAlternativeName}
}

// isKeyless reports whether only a certificate can vouch for the signer.
func (s *Signature) isKeyless(trust Trust) bool {
	if s.certificate == nil {
		return false
	}
	key, err := NewPublicKey(s.certificate.PublicKey)
	return err != nil || !trust.Keys.has(key)
}

func (s *Signature) verifyKeyless(trust Trust, messages []*Message) (*Verified, error) {
	identity := identityOf(s.certificate)
	if identity == nil {
		return nil, reason.Refuse(UnprovenSignature, "the certificate names no identity and issuer")
	}
	if trust.Root == nil || trust.AcceptIdentity == nil || !trust.AcceptIdentity(*identity) {
		return nil, reason.Refuse(UnknownSigner, "the certificate claims the identity %.400s, which is not trusted", identity).
			WithHint("a keyless signer needs its subject, its issuer and a trusted root to be pinned")
	}
	key, err := NewPublicKey(s.certificate.PublicKey)
	if err != nil {
		return nil, err
	}
	verified, err := s.findSigner(NewKeyring(key), messages)
	if reason.IsRefusal(err) {
		return nil, errBadSignature(identity.String())
	}
	if err != nil {
		return nil, err
	}

	// The signature now stands for the message. What is left is that the certificate stood for the identity.
	artifact := verify.WithoutArtifactUnsafe()
	if s.envelope == nil {
		artifact = verify.WithArtifactDigest(strings.ToLower(strings.ReplaceAll(s.digestHash.String(), "-", "")), s.digest)
	}
	expected, err := verify.NewShortCertificateIdentity(identity.Issuer, "", identity.Subject, "")
	if err != nil {
		return nil, unproven(err)
	}
	verifier, err := verify.NewVerifier(trust.Root.material,
		verify.WithTransparencyLog(1), verify.WithObserverTimestamps(1), verify.WithSignedCertificateTimestamps(1))
	if err != nil {
		return nil, err
	}
	entity := *s.bundle // sigstore-go writes to the bundle that it verifies.
	result, err := verifier.Verify(&entity, verify.NewPolicy(artifact, verify.WithCertificateIdentity(expected)))
	if err != nil {
		return nil, s.unlogged(err)
	}
	verified.Identity, verified.Logged = identity, true
	for _, seen := range result.VerifiedTimestamps {
		verified.Times = append(verified.Times, seen.Timestamp.UTC())
	}
	return verified, nil
}

// addWitnesses notes the log entries and timestamps of a key's signature that the root vouches for.
// The others count for nothing, since anyone can add them.
func (s *Signature) addWitnesses(trust Trust, verified *Verified) error {
	logErr, timeErr := errors.New("it has no log entry"), errors.New("it has no timestamp")
	if trust.Root != nil && s.bundle != nil {
		if len(s.bundle.GetVerificationMaterial().GetTlogEntries()) > 0 {
			var times []time.Time
			times, logErr = guarded(UnprovenSignature, func() ([]time.Time, error) { return s.logTimes(trust.Root, verified.Key) })
			verified.Times, verified.Logged = times, logErr == nil
		}
		if s.isTimestamped() {
			var stamps []*root.Timestamp
			stamps, timeErr = guarded(UnprovenSignature, func() ([]*root.Timestamp, error) {
				return verify.VerifySignedTimestampWithThreshold(s.bundle, trust.Root.material, 1)
			})
			for _, stamp := range stamps {
				verified.Times = append(verified.Times, stamp.Time.UTC())
			}
		}
	}
	switch {
	case trust.RequireLog && !verified.Logged:
		return s.unlogged(logErr)
	case trust.RequireTime && len(verified.Times) == 0:
		return unproven(timeErr)
	}
	return nil
}

func (s *Signature) logTimes(trusted *TrustedRoot, key PublicKey) ([]time.Time, error) {
	verifier, err := signature.LoadVerifier(key.Crypto(), crypto.SHA256)
	if err != nil {
		return nil, err
	}
	theKey := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
		return root.NewExpiringKey(verifier, time.Time{}, time.Time{}), nil
	})
	entity := *s.bundle
	stamps, err := verify.VerifyTlogEntry(&entity, root.TrustedMaterialCollection{theKey, trusted.material}, 1, true)
	var times []time.Time
	for _, stamp := range stamps {
		times = append(times, stamp.Time.UTC())
	}
	return times, err
}

// unlogged is unproven, but names the real cause if the only log entry had to be left out.
func (s *Signature) unlogged(cause error) error {
	if s.unreadEntry && len(s.bundle.GetVerificationMaterial().GetTlogEntries()) == 0 {
		return reason.Refuse(UnprovenSignature, "the signature's log entry is a Rekor v2 dsse entry, which fluxseal cannot check").
			WithHint("have it signed again with 'fluxseal sign --keyless', or logged in Rekor v1")
	}
	return unproven(cause)
}

func unproven(cause error) error {
	return reason.Refuse(UnprovenSignature, "the trusted root does not vouch for the signature: %.400s", strings.ReplaceAll(cause.Error(), "\n", "; ")).
		WithHint("check that the trusted root is current, and is that of the services which the signer used")
}

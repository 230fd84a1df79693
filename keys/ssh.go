package keys

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/reason"
)

// DefaultNamespace is the SSH namespace of bundles and blobs.
const DefaultNamespace = "flux"

const (
	sshArmorStart   = "-----BEGIN SSH SIGNATURE-----"
	sshArmorEnd     = "-----END SSH SIGNATURE-----"
	sshArmorColumns = 70
)

// A Certificate is an SSH authority's word on a key.
type Certificate struct {
	Authority  PublicKey
	KeyID      string
	Serial     uint64
	Principals []string
}

// parseSSH reads one SSHSIG block, as OpenSSH's PROTOCOL.sshsig defines it.
func parseSSH(armored []byte) ([]*Signature, error) {
	signature, err := sshsig.Unarmor(armoredText(armored))
	if err != nil {
		return nil, malformed("SSH signature", err)
	}
	if signature.Namespace == "" || sshHash(signature.HashAlgorithm) == 0 {
		return nil, malformed("SSH signature", errors.New("it lacks a namespace or a known hash"))
	}
	return []*Signature{{format: SSH, ssh: signature}}, nil
}

func sshHash(algorithm sshsig.HashAlgorithm) crypto.Hash {
	switch algorithm {
	case sshsig.HashSHA256:
		return crypto.SHA256
	case sshsig.HashSHA512:
		return crypto.SHA512
	}
	return 0
}

// sshSignedBytes is written here because the sshsig package takes only a reader, not a digest.
func sshSignedBytes(namespace string, algorithm sshsig.HashAlgorithm, digest []byte) []byte {
	return append([]byte(sshsigPrefix), ssh.Marshal(struct {
		Namespace, Reserved, Algorithm string
		Digest                         []byte
	}{namespace, "", string(algorithm), digest})...)
}

// usesSHA1 is checked here because the libraries accept such a signature, which OpenSSH does not.
func usesSHA1(signature *ssh.Signature) bool { return signature.Format == ssh.KeyAlgoRSA }

func (s *Signature) sshClaims() Claims {
	claims := Claims{Namespace: s.ssh.Namespace}
	claims.Key, _ = fromSSH(s.ssh.PublicKey) // A weak key stays unset, and so matches nothing.
	if certificate, ok := s.ssh.PublicKey.(*ssh.Certificate); ok {
		claims.Certificate = &Certificate{KeyID: certificate.KeyId, Serial: certificate.Serial, Principals: slices.Clone(certificate.ValidPrincipals)}
		claims.Certificate.Authority, _ = fromSSH(certificate.SignatureKey)
	}
	return claims
}

func (s *Signature) verifySSH(trust Trust, messages []*Message) (*Verified, error) {
	key, err := fromSSH(s.ssh.PublicKey)
	if err != nil {
		return nil, err
	}
	certificate, uncertified := s.trustedCertificate(trust)
	if certificate == nil && !trust.Keys.has(key) {
		return nil, cmp.Or[error](uncertified, reason.Refuse(UnknownSigner, "the SSH key %s is not trusted", key).
			WithHint("if it should be, get the key from its owner and add it to the policy"))
	}
	if want := cmp.Or(trust.Namespace, DefaultNamespace); s.ssh.Namespace != want {
		return nil, reason.Refuse(WrongNamespace, "the signature by %s is for the namespace %.60q, not %q", key, s.ssh.Namespace, want).
			WithHint("have it signed again, with 'ssh-keygen -Y sign -n %s'", want)
	}
	if usesSHA1(s.ssh.Signature) {
		return nil, reason.Refuse(BadSignature, "the signature by %s uses SHA-1", key).WithHint("have it signed again, with OpenSSH 8.2 or later")
	}
	var unchecked error
	h := sshHash(s.ssh.HashAlgorithm)
	for _, message := range messages {
		digest, known := message.input(h)
		if !known {
			unchecked = message.errUnknown(h)
		} else if key.sshKey().Verify(sshSignedBytes(s.ssh.Namespace, s.ssh.HashAlgorithm, digest), s.ssh.Signature) == nil {
			return &Verified{Key: key, Certificate: certificate, Message: message}, nil
		}
	}
	return nil, cmp.Or(unchecked, errBadSignature(key.String()))
}

// trustedCertificate returns nil and no error if the signature names no trusted authority.
func (s *Signature) trustedCertificate(trust Trust) (*Certificate, error) {
	certificate, ok := s.ssh.PublicKey.(*ssh.Certificate)
	if !ok {
		return nil, nil
	}
	claimed := s.sshClaims().Certificate
	if !trust.Authorities.has(claimed.Authority) {
		return nil, nil
	}
	checker := ssh.CertChecker{
		// These two restrict a login, and say nothing about signing.
		SupportedCriticalOptions: []string{"force-command", "source-address"},
	}
	if !trust.Now.IsZero() {
		checker.Clock = func() time.Time { return trust.Now }
	}
	var err error
	switch {
	case certificate.CertType != ssh.UserCert:
		err = errors.New("it is a host certificate")
	case len(certificate.ValidPrincipals) == 0:
		err = errors.New("it names no principal")
	case usesSHA1(certificate.Signature):
		err = errors.New("the authority signed it with SHA-1")
	default:
		err = checker.CheckCert(certificate.ValidPrincipals[0], certificate)
	}
	if err != nil {
		return nil, reason.Refuse(InvalidCertificate, "the SSH certificate %.80q is not valid: %w", certificate.KeyId, err).
			WithHint("have it signed again, under a current user certificate")
	}
	return claimed, nil
}

// signSSH always hashes with SHA-256, so that a digest is all that signer or verifier needs.
func signSSH(ctx context.Context, signer Signer, message *Message, namespace string) ([]byte, error) {
	digest := message.Digest()
	signed := sshSignedBytes(namespace, sshsig.HashSHA256, digest[:])
	native, ok := signer.(sshSigner)
	if !ok {
		native = convertingSigner{signer}
	}
	value, err := native.signSSH(ctx, signed)
	if err != nil {
		return nil, err
	}
	key := signer.Public().sshKey()
	if usesSHA1(value) || key.Verify(signed, value) != nil {
		return nil, errFaultySigner(signer)
	}
	signature := sshsig.Signature{Version: 1, PublicKey: cmp.Or(native.sshIdentity(), key), Namespace: namespace, HashAlgorithm: sshsig.HashSHA256, Signature: value}

	armored := bytes.NewBufferString(sshArmorStart + "\n")
	for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, signature.Marshal()), sshArmorColumns) {
		fmt.Fprintf(armored, "%s\n", line)
	}
	armored.WriteString(sshArmorEnd + "\n")
	return armored.Bytes(), nil
}

// A convertingSigner puts a plain signature, such as a plugin's, in SSH's encoding.
type convertingSigner struct{ Signer }

func (convertingSigner) sshIdentity() ssh.PublicKey { return nil }

func (s convertingSigner) signSSH(ctx context.Context, message []byte) (*ssh.Signature, error) {
	value, err := s.Sign(ctx, message)
	if err != nil {
		return nil, err
	}
	key := s.Public()
	if key.kind == RSA {
		return &ssh.Signature{Format: ssh.KeyAlgoRSASHA256, Blob: value}, nil
	}
	if h, _ := key.hashOf(MessageOf(message), value); h == crypto.SHA256 && key.kind != P256 {
		return nil, reason.CannotCheck(reason.Unsupported, "this %s signer uses SHA-256, which SSH does not allow on that curve", key.kind).
			WithHint("use --format sigstore")
	}
	if pair, ok := parseECDSA(value); ok && key.kind != Ed25519 {
		value = ssh.Marshal(pair)
	}
	return &ssh.Signature{Format: key.sshKey().Type(), Blob: value}, nil
}

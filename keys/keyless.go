package keys

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"time"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/sign"

	"github.com/fluxseal/fluxseal/reason"
)

// serviceRetries is how often a busy service is asked again.
const serviceRetries = 1

// KeylessOptions say where keyless signatures come from. There are no default services.
type KeylessOptions struct {
	// SigningConfig is a signing_config.json, which names the certificate authority, the logs and the
	// timestamp authorities.
	SigningConfig []byte
	// Token returns an OIDC token for the audience "sigstore". It is called for each signature.
	Token func(context.Context) (string, error)
	// Root, if set, must vouch for each new signature.
	Root *TrustedRoot
}

// A keylessSigner has a key that lives only in memory, and gets it certified for each signature.
type keylessSigner struct {
	*localSigner
	opts               KeylessOptions
	authority          root.Service
	logs, timestampers []root.Service
}

// OpenKeyless returns a signer whose signatures carry a short-lived certificate for the token's
// identity. Each one publishes that identity, and a digest of what was signed, in the config's logs.
// Nothing is contacted until then.
func OpenKeyless(opts KeylessOptions) (Signer, error) {
	if opts.Token == nil {
		return nil, reason.Misuse("keyless signing needs an OIDC token")
	}
	s := &keylessSigner{opts: opts}
	if err := s.selectServices(time.Now()); err != nil {
		return nil, reason.Refuse(InvalidSigningConfig, "the signing config cannot be used: %.300s", err.Error()).
			WithHint("get one with 'fluxseal trusted-root fetch --signing-config FILE'")
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if s.localSigner, err = newLocalSigner(key); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *keylessSigner) selectServices(now time.Time) error {
	config, err := parseText(s.opts.SigningConfig, root.NewSigningConfigFromJSON)
	if err != nil {
		return err
	}
	if len(config.FulcioCertificateAuthorityURLs()) == 0 || len(config.RekorLogURLs()) == 0 {
		return errors.New("it must name a certificate authority and a transparency log")
	}
	if s.authority, err = root.SelectService(config.FulcioCertificateAuthorityURLs(), sign.FulcioAPIVersions, now); err != nil {
		return err
	}
	if s.logs, err = root.SelectServices(config.RekorLogURLs(), config.RekorLogURLsConfig(), sign.RekorAPIVersions, now); err != nil {
		return err
	}
	if urls := config.TimestampAuthorityURLs(); len(urls) > 0 {
		s.timestampers, err = root.SelectServices(urls, config.TimestampAuthorityURLsConfig(), sign.TimestampAuthorityAPIVersions, now)
	} else if s.logs[0].MajorAPIVersion > 1 {
		err = errors.New("its log gives no time, so it must also name a timestamp authority")
	}
	return cmp.Or(err, checkServiceURL(s.authority.URL, true))
}

// certify adds the certificate, the timestamps and the log entries to a bundle.
func (s *keylessSigner) certify(ctx context.Context, out *protobundle.Bundle, value []byte, message *Message) error {
	token, err := s.opts.Token(ctx)
	if err != nil {
		return err
	}
	authority := sign.NewFulcio(&sign.FulcioOptions{BaseURL: s.authority.URL, Retries: serviceRetries, Transport: boundTransport{ctx}})
	leaf, err := authority.GetCertificate(ctx, keypair{s.localSigner}, &sign.CertificateProviderOptions{IDToken: token})
	if err != nil {
		return serviceFailure(ctx, SignerUnavailable, "certificate authority", s.authority.URL, err)
	}
	out.VerificationMaterial.Content = &protobundle.VerificationMaterial_Certificate{Certificate: &protocommon.X509Certificate{RawBytes: leaf}}
	for _, service := range s.timestampers {
		if err := addTimestamp(ctx, out, service.URL, value); err != nil {
			return err
		}
	}
	for _, service := range s.logs {
		log := sign.NewRekor(&sign.RekorOptions{BaseURL: service.URL, Version: service.MajorAPIVersion, Retries: serviceRetries})
		if _, err := guarded(SignerUnavailable, func() (struct{}, error) {
			return struct{}{}, log.GetTransparencyLogEntry(ctx, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf}), out)
		}); err != nil {
			return serviceFailure(ctx, SignerUnavailable, "transparency log", service.URL, err)
		}
	}
	signature, err := fromBundle(out, Sigstore)
	if err == nil && (identityOf(signature.certificate) == nil || signature.isKeyless(Trust{Keys: NewKeyring(s.public)})) {
		err = errors.New("the certificate is for another key, or names no identity")
	}
	if err != nil {
		return reason.CannotCheck(SignerUnavailable, "the signing services gave an unusable answer: %w", err)
	}
	if s.opts.Root != nil {
		_, err = signature.verify(Trust{Root: s.opts.Root, AcceptIdentity: func(Identity) bool { return true }}, []*Message{message})
	}
	return err
}

// A keypair proves to the certificate authority that the signer holds its key.
type keypair struct{ *localSigner }

func (keypair) GetHashAlgorithm() protocommon.HashAlgorithm {
	return protocommon.HashAlgorithm_SHA2_256
}

func (keypair) GetSigningAlgorithm() protocommon.PublicKeyDetails {
	return protocommon.PublicKeyDetails_PKIX_ECDSA_P256_SHA_256
}

func (keypair) GetKeyAlgorithm() string { return "ECDSA" }

func (k keypair) GetHint() []byte { return []byte(k.public.hint()) }

func (k keypair) GetPublicKey() crypto.PublicKey { return k.key.Public() }

func (k keypair) GetPublicKeyPem() (string, error) { return string(k.public.PEM()), nil }

func (k keypair) SignData(ctx context.Context, data []byte) (value, digest []byte, err error) {
	sum := sha256.Sum256(data)
	value, err = k.signDigest(ctx, sum[:])
	return value, sum[:], err
}

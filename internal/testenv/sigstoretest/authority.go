package sigstoretest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"math/big"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/digitorus/timestamp"
	"github.com/go-json-experiment/json"
	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"golang.org/x/crypto/cryptobyte"
)

var (
	oidSCTList      = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 4, 2}
	oidExtKeyUsage  = asn1.ObjectIdentifier{2, 5, 29, 37}
	oidTimeStamping = asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 3, 8}
	oidTestPolicy   = asn1.ObjectIdentifier{2, 999, 1}
)

// An issuer is a certificate with its key.
type issuer struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func longLived(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: epoch, NotAfter: epoch.AddDate(100, 0, 0)}
}

func newAuthority(name string) *issuer {
	template := longLived(name)
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	self := &issuer{template, newKey()}
	return &issuer{self.issue(template, self.key.Public()), self.key}
}

func (i *issuer) newStamper() *issuer {
	template, key := longLived("timestamp authority"), newKey()
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtraExtensions = []pkix.Extension{{Id: oidExtKeyUsage, Critical: true, Value: must(asn1.Marshal([]asn1.ObjectIdentifier{oidTimeStamping}))}}
	return &issuer{i.issue(template, key.Public()), key}
}

func (i *issuer) issue(template *x509.Certificate, key crypto.PublicKey) *x509.Certificate {
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, i.certificate, key, i.key))))
}

type claims struct {
	Issuer   string `json:"iss"`
	Subject  string `json:"sub"`
	Audience string `json:"aud"`
}

// Token returns an OIDC token from [Issuer] for a subject, which is a URL. It is not signed.
func Token(subject string) string { return tokenFor(claims{Issuer, subject, "sigstore"}) }

func tokenFor(c claims) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(must(json.Marshal(c))) + "." + encode([]byte("unsigned"))
}

func (s *Instance) issueToken(w http.ResponseWriter, r *http.Request, _ []byte) error {
	if r.Header.Get("Authorization") != "Bearer "+runnerCredential || !r.URL.Query().Has("api-version") {
		return errors.New("not a request from the runner")
	}
	return answer(w, http.StatusOK, map[string]string{"value": tokenFor(claims{Issuer, Subject, r.URL.Query().Get("audience")})})
}

func readClaims(r *http.Request) (c claims, err error) {
	_, rest, _ := strings.Cut(r.Header.Get("Authorization"), ".")
	encoded, _, _ := strings.Cut(rest, ".")
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Audience != "sigstore" || c.Issuer != Issuer {
		return c, errors.New("the token is not valid")
	}
	return c, nil
}

func (s *Instance) issueCertificate(w http.ResponseWriter, r *http.Request, body []byte) error {
	var request struct {
		Key struct {
			Public struct {
				PEM string `json:"content"`
			} `json:"publicKey"`
			Proof []byte `json:"proofOfPossession"`
		} `json:"publicKeyRequest"`
	}
	identity, tokenErr := readClaims(r)
	name, nameErr := url.Parse(identity.Subject)
	if err := errors.Join(tokenErr, nameErr, json.Unmarshal(body, &request)); err != nil {
		return err
	}
	public, _ := cryptoutils.UnmarshalPEMToPublicKey([]byte(request.Key.Public.PEM))
	digest := sha256.Sum256([]byte(identity.Subject))
	if key, ok := public.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, digest[:], request.Key.Proof) {
		return errors.New("possession of the key is not proven")
	}
	now := s.now()
	template := &x509.Certificate{
		SerialNumber: big.NewInt(now.UnixNano()), NotBefore: now.Add(-time.Second), NotAfter: now.Add(10 * time.Minute), URIs: []*url.URL{name},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: certificate.OIDIssuerV2, Value: must(asn1.MarshalWithParams(identity.Issuer, "utf8"))}},
	}
	list := s.sctList(s.authority.issue(template, public).RawTBSCertificate, now)
	template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: oidSCTList, Value: must(asn1.Marshal(list))})

	var chain []string
	for _, link := range []*x509.Certificate{s.authority.issue(template, public), s.authority.certificate} {
		chain = append(chain, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: link.Raw})))
	}
	return answer(w, http.StatusOK, map[string]map[string]map[string][]string{"signedCertificateEmbeddedSct": {"chain": {"certificates": chain}}})
}

// sctList signs a certificate-to-be as RFC 6962, section 3.2, has it.
func (s *Instance) sctList(tbs []byte, now time.Time) []byte {
	const version, precertificateEntry, noExtensions, sha256WithECDSA = 0, 1, 0, 0x0403
	bytesOf := func(data []byte) cryptobyte.BuilderContinuation {
		return func(b *cryptobyte.Builder) { b.AddBytes(data) }
	}
	var signed, list cryptobyte.Builder
	signed.AddUint16(version) // and the signature type, also 0
	signed.AddUint64(uint64(now.UnixMilli()))
	signed.AddUint16(precertificateEntry)
	signed.AddBytes(logID(s.authority.key))
	signed.AddUint24LengthPrefixed(bytesOf(tbs))
	signed.AddUint16(noExtensions)

	list.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint8(version)
			b.AddBytes(logID(s.ctKey))
			b.AddUint64(uint64(now.UnixMilli()))
			b.AddUint16(noExtensions)
			b.AddUint16(sha256WithECDSA)
			b.AddUint16LengthPrefixed(bytesOf(sign(s.ctKey, signed.BytesOrPanic())))
		})
	})
	return list.BytesOrPanic()
}

func (s *Instance) issueTimestamp(w http.ResponseWriter, _ *http.Request, body []byte) error {
	request, err := timestamp.ParseRequest(body)
	if err != nil {
		return err
	}
	stamp := timestamp.Timestamp{
		HashAlgorithm: request.HashAlgorithm, HashedMessage: request.HashedMessage, Nonce: request.Nonce,
		Time: s.now(), Policy: oidTestPolicy, AddTSACertificate: request.Certificates,
	}
	w.Header().Set("Content-Type", "application/timestamp-reply")
	_, err = w.Write(must(stamp.CreateResponseWithOpts(s.stamper.certificate, s.stamper.key, crypto.SHA256)))
	return err
}

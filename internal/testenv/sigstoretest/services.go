// Package sigstoretest runs a small Sigstore instance on loopback: an OIDC token service like that of
// GitHub Actions, a certificate authority that embeds SCTs, both versions of the transparency log, a
// timestamp authority and a TUF repository.
package sigstoretest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	prototrustroot "github.com/sigstore/protobuf-specs/gen/pb-go/trustroot/v1"
	"github.com/sigstore/sigstore-go/pkg/root"
)

// The identity in the tokens of the GitHub-like service.
const (
	Issuer  = "https://issuer.example.com"
	Subject = "https://git.example.com/acme/release/.github/workflows/release.yml@refs/tags/v1"
)

const runnerCredential = "runner-credential"

// An Instance is a set of running services with keys of their own.
type Instance struct {
	// TrustedRoot is the instance's trusted_root.json.
	TrustedRoot []byte
	// TimestampURL is that of the timestamp authority.
	TimestampURL string
	// Mirror and TUFRoot are the TUF repository's URL and root.json.
	Mirror  string
	TUFRoot []byte
	// LogEntries counts what has been published.
	LogEntries atomic.Int64

	url                   string
	authority, stamper    *issuer
	logKey, ctKey, tufKey *ecdsa.PrivateKey
	clock                 atomic.Pointer[time.Time]
}

// Start runs an instance until the test ends.
func Start(t testing.TB) *Instance {
	t.Helper()
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s := &Instance{
		url: server.URL, TimestampURL: server.URL + "/api/v1/timestamp", Mirror: server.URL + "/tuf",
		authority: newAuthority("certificate authority"), logKey: newKey(), ctKey: newKey(), tufKey: newKey(),
	}
	stampRoot := newAuthority("timestamp root")
	s.stamper = stampRoot.newStamper()
	s.TrustedRoot = must(must(root.NewTrustedRoot(root.TrustedRootMediaType01,
		[]root.CertificateAuthority{&root.FulcioCertificateAuthority{Root: s.authority.certificate, URI: s.url, ValidityPeriodStart: epoch}},
		s.describeLog(s.ctKey),
		[]root.TimestampingAuthority{&root.SigstoreTimestampingAuthority{
			Root: stampRoot.certificate, Leaf: s.stamper.certificate, URI: s.TimestampURL, ValidityPeriodStart: epoch,
		}},
		s.describeLog(s.logKey))).MarshalJSON())

	mux.Handle("GET /token", handler(s.issueToken))
	mux.Handle("POST /api/v2/signingCert", handler(s.issueCertificate))
	mux.Handle("POST /api/v1/timestamp", handler(s.issueTimestamp))
	mux.Handle("POST /api/v1/log/entries", handler(s.logV1))
	mux.Handle("POST /api/v2/log/entries", handler(s.logV2))
	mux.Handle("GET /tuf/", http.StripPrefix("/tuf", http.FileServerFS(s.publish())))
	return s
}

// SigningConfig returns a signing_config.json that names the log's API of the given version, 1 or 2.
func (s *Instance) SigningConfig(logVersion uint32) []byte {
	service := func(url string, version uint32) []root.Service {
		return []root.Service{{URL: url, MajorAPIVersion: version, ValidityPeriodStart: epoch, Operator: "example.com"}}
	}
	anyOne := root.ServiceConfiguration{Selector: prototrustroot.ServiceSelector_ANY}
	return must(must(root.NewSigningConfig(root.SigningConfigMediaType02,
		service(s.url, 1), nil, service(s.url, logVersion), anyOne, service(s.TimestampURL, 1), anyOne)).MarshalJSON())
}

// RunnerEnv returns the variables with which a GitHub Actions job asks for a token.
func (s *Instance) RunnerEnv() map[string]string {
	return map[string]string{"ACTIONS_ID_TOKEN_REQUEST_URL": s.url + "/token?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": runnerCredential}
}

// SetTime stops the services' clock at a time after the year 2020.
func (s *Instance) SetTime(now time.Time) { s.clock.Store(&now) }

func (s *Instance) now() time.Time {
	if stopped := s.clock.Load(); stopped != nil {
		return *stopped
	}
	return time.Now()
}

var epoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func (s *Instance) describeLog(key *ecdsa.PrivateKey) map[string]*root.TransparencyLog {
	return map[string]*root.TransparencyLog{hex.EncodeToString(logID(key)): {
		BaseURL: s.url, ID: logID(key), ValidityPeriodStart: epoch,
		HashFunc: crypto.SHA256, PublicKey: key.Public(), SignatureHashFunc: crypto.SHA256,
	}}
}

func logID(key *ecdsa.PrivateKey) []byte {
	id := sha256.Sum256(must(x509.MarshalPKIXPublicKey(key.Public())))
	return id[:]
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func sign(key *ecdsa.PrivateKey, message []byte) []byte {
	digest := sha256.Sum256(message)
	return must(ecdsa.SignASN1(rand.Reader, key, digest[:]))
}

// must is for what cannot fail on the instance's own data.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A handler's error is a fault in the request.
type handler func(w http.ResponseWriter, r *http.Request, body []byte) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = h(w, r, body)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func answer(w http.ResponseWriter, status int, value any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	return json.MarshalWrite(w, value)
}

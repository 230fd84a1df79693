package admission

import (
	"crypto/rand"
	"encoding/base64"
	"strings"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// An OwnerToken is the secret that controls an admission. The store keeps only its digest.
type OwnerToken string

// An InvocationToken is the secret that records what came of an admission that began.
type InvocationToken string

const (
	ownerPrefix      = "admission-owner:v2:"
	invocationPrefix = "admission-invocation:v2:"
)

// NewOwnerToken returns a random token, for a caller to save before it reserves.
func NewOwnerToken() OwnerToken { return OwnerToken(newToken(ownerPrefix)) }

// NewInvocationToken returns a random token, for a caller to save before it begins or recovers.
func NewInvocationToken() InvocationToken { return InvocationToken(newToken(invocationPrefix)) }

func newToken(prefix string) string {
	var secret [32]byte
	rand.Read(secret[:])
	return prefix + base64.RawURLEncoding.EncodeToString(secret[:])
}

func (t OwnerToken) digest() (predicate.Digest, error) {
	return tokenDigest(string(t), ownerPrefix, InvalidOwnerToken)
}

func (t InvocationToken) digest() (predicate.Digest, error) {
	return tokenDigest(string(t), invocationPrefix, InvalidInvocationToken)
}

func tokenDigest(token, prefix string, malformed reason.Code) (predicate.Digest, error) {
	secret, ok := strings.CutPrefix(token, prefix)
	if !ok || len(secret) < 32 || len(secret) > 128 || !program.InBase64URL(secret) {
		return predicate.Digest{}, reason.Refuse(malformed, "the token is not %s followed by 32 to 128 base64url characters", prefix)
	}
	return hashOf(RecordFormat+":TOKEN", token), nil
}

// A Ref names an admission.
type Ref struct {
	TenantID    string `json:"tenant_id"`
	AdmissionID string `json:"admission_id"`
}

func (r Ref) check() error {
	var f faults
	f.id("tenant_id", r.TenantID)
	f.id("admission_id", r.AdmissionID)
	return f.first
}

// A Claim is an owner's hold on an admission at one revision of its record. Each operation returns
// the claim for the next. It holds a secret; saved as JSON, it works in another process.
type Claim struct {
	Ref
	Revision   int64      `json:"expected_revision"`
	OwnerToken OwnerToken `json:"owner_token"`

	// known saves a read, for a claim that an operation returned.
	known *facts
}

// facts are what never changes about an admission.
type facts struct {
	snapshot *Snapshot
	link     *Link
}

// check returns the digest of the owner token.
func (c Claim) check() (predicate.Digest, error) {
	if err := c.Ref.check(); err != nil {
		return predicate.Digest{}, err
	}
	return c.OwnerToken.digest()
}

func (c Claim) facts() *facts {
	if c.known == nil || c.known.snapshot.body.ref() != c.Ref {
		return nil
	}
	return c.known
}

package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// A Kind says how a signer proves who it is.
type Kind string

// The kinds of signer.
const (
	KindKey       Kind = "key"
	KindIdentity  Kind = "identity"
	KindAuthority Kind = "authority"
)

// A Role is something that a signer may vouch for.
type Role string

const (
	// BundleSigner signs bundles and blobs. It is the default role.
	BundleSigner Role = "bundle_signer"
	// CommitSigner makes SSH signatures in any namespace but "flux", as git does.
	CommitSigner Role = "commit_signer"
	// ProgramAuthorizer signs execution programs.
	ProgramAuthorizer Role = "program_authorizer"
	// ReportSigner signs execution reports.
	ReportSigner Role = "report_signer"
)

// A Status is what the policy says of a signer at all times.
type Status string

const (
	// Active signers vouch within their validity window.
	Active Status = "ACTIVE"
	// Suspended signers vouch for nothing until they are resumed.
	Suspended Status = "SUSPENDED"
	// Revoked signers vouch for nothing, ever.
	Revoked Status = "REVOKED"
)

// A Signer is one entry of a policy: a key, a keyless identity or an SSH certificate authority.
type Signer struct {
	Kind Kind
	// ID is unique in the policy.
	ID string
	// Owner is who holds the key. Thresholds count owners.
	Owner  string
	Roles  []Role
	Status Status
	// NotBefore and NotAfter are the first and last instants of validity. Zero means no bound.
	NotBefore, NotAfter time.Time

	// PublicKey is set for a key and for an authority.
	PublicKey keys.PublicKey
	// Principals are the names, with * and ? as wildcards and ! for exceptions, that an authority may
	// certify. For a key they are the names that it goes by in SSH flows: by default its id and owner.
	Principals []string
	// Namespaces, a list of the same form, narrows [CommitSigner] to some SSH namespaces.
	Namespaces []string
	// Issuer is an identity's OIDC issuer.
	Issuer string
	// An identity has either a Subject, or a SubjectPattern with * and ? as wildcards.
	Subject, SubjectPattern string
}

func (s Signer) clone() Signer {
	s.Roles, s.Principals, s.Namespaces = slices.Clone(s.Roles), slices.Clone(s.Principals), slices.Clone(s.Namespaces)
	return s
}

// String names the signer as messages do: key "release-2027".
func (s Signer) String() string { return fmt.Sprintf("%s %q", s.Kind, s.ID) }

// Fingerprints returns the names under which the signer stays revoked, whatever its id becomes.
func (s Signer) Fingerprints() []string {
	if s.Kind == KindIdentity {
		return []string{s.fingerprint()}
	}
	return KeyFingerprints(s.PublicKey)
}

// fingerprint is the same for two entries that are one signer.
func (s Signer) fingerprint() string {
	if s.Kind == KindIdentity {
		return IdentityFingerprint(s.Issuer, cmp.Or(s.Subject, s.SubjectPattern))
	}
	return s.PublicKey.ID().String()
}

// KeyFingerprints returns the names under which a key may be revoked: its ID, which covers every
// form of it, and its OpenSSH fingerprint, which is all that some revocation lists give.
func KeyFingerprints(key keys.PublicKey) []string {
	return []string{key.ID().String(), key.Fingerprint()}
}

// IdentityFingerprint returns the name under which a keyless signer is revoked.
func IdentityFingerprint(issuer, subject string) string {
	sum := sha256.Sum256([]byte(issuer + "\x00" + subject))
	return "OIDC:" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// HasRole reports whether the signer holds the role, whatever its standing.
func (s Signer) HasRole(role Role) bool { return slices.Contains(s.Roles, role) }

// Check returns nil if the signer may act in the role at the given time. Otherwise it refuses with the
// first that applies of [KeyRevoked], [KeySuspended], [WrongRole], [KeyNotYetValid] and [KeyExpired].
func (s Signer) Check(role Role, at time.Time) error {
	switch {
	case s.Status == Revoked:
		return reason.Refuse(KeyRevoked, "%s is revoked", s).WithHint("a revoked key vouches for nothing: sign again with another")
	case s.Status != Active:
		return reason.Refuse(KeySuspended, "%s is suspended", s).WithHint("whoever keeps the policy can lift this with 'fluxseal policy resume'")
	case !s.HasRole(role):
		return reason.Refuse(WrongRole, "%s does not have the role %s", s, role).WithHint("sign with a key that has it")
	case at.Before(s.NotBefore):
		return reason.Refuse(KeyNotYetValid, "%s is not valid before %s", s, formatTime(s.NotBefore))
	case !s.NotAfter.IsZero() && at.After(s.NotAfter):
		return reason.Refuse(KeyExpired, "%s was retired at %s", s, formatTime(s.NotAfter)).WithHint("sign again with a current key")
	}
	return nil
}

// RoleFor returns the role that an SSH signature in the namespace needs.
func RoleFor(namespace string) Role {
	if namespace == bundleNamespace {
		return BundleSigner
	}
	return CommitSigner
}

const bundleNamespace = "flux"

// AllowsNamespace reports whether Namespaces, if it is set, leaves the signer this one.
func (s Signer) AllowsNamespace(namespace string) bool {
	return namespace == bundleNamespace || len(s.Namespaces) == 0 || matchList(s.Namespaces, namespace)
}

// Names returns the principals that a key goes by, or the patterns that an authority may certify.
func (s Signer) Names() []string {
	if len(s.Principals) > 0 {
		return slices.Clone(s.Principals)
	}
	return slices.Compact([]string{s.ID, s.Owner})
}

// Allows reports whether the signer may go by an SSH principal.
func (s Signer) Allows(principal string) bool {
	if len(s.Principals) == 0 {
		return s.Kind == KindKey && (principal == s.ID || principal == s.Owner)
	}
	return matchList(s.Principals, principal)
}

func (s Signer) matchesIdentity(issuer, subject string) bool {
	if s.Kind != KindIdentity || s.Issuer != issuer {
		return false
	}
	if s.Subject != "" {
		return s.Subject == subject
	}
	return match(s.SubjectPattern, subject)
}

// matchList applies an OpenSSH pattern list: one pattern must match, and none that starts with "!".
func matchList(patterns []string, name string) bool {
	matched := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if match(pattern, name) {
			if negated {
				return false
			}
			matched = true
		}
	}
	return matched
}

// match reports whether all of name fits a pattern in which * is any run of bytes and ? any one.
// Unlike [path.Match], it gives no meaning to a slash, a bracket or a backslash.
func match(pattern, name string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, n
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == name[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

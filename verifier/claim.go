package verifier

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A claim is one signature on its way to a verdict. All that is costly is found out before the
// ledger's turn is taken; what depends on the time or on the ledger's memory is left until then.
type claim struct {
	report    Signature
	signature *keys.Signature
	// file is the signature file, kept as evidence.
	file []byte
	// crowd is the number of signatures that came together.
	crowd int
	// err is why the signature does not count.
	err error

	// verified is set once a signer of the policy is proven to have made the signature.
	verified *keys.Verified
	signer   policy.Signer
	// contents is the digest of all that the signature is taken to vouch for.
	contents predicate.Digest
	// statement is set if the signature carries a FLUX Statement, and profile if that is known otherwise too.
	statement *predicate.Statement
	profile   predicate.Profile
}

// MaxSignatures is the number of signatures after which no more files are read for one verdict.
// The smallest are read first.
const MaxSignatures = 4096

// parseClaims returns the claims in the order of their files.
func parseClaims(files []SignatureFile) []*claim {
	order := make([]int, len(files))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(len(files[a].Data)-len(files[b].Data), cmp.Compare(files[a].Name, files[b].Name))
	})
	byFile, crowd := make([][]*claim, len(files)), 0
	for _, i := range order {
		file := files[i]
		if crowd >= MaxSignatures && file.unread == nil {
			file.unread = reason.CannotCheck(reason.LimitExceeded, "not read: the limit for one verdict is %d signatures", MaxSignatures).
				WithHint("give fewer, with --signature")
		}
		byFile[i] = file.claims()
		crowd += len(signaturesOf(byFile[i]))
	}
	claims := slices.Concat(byFile...)
	for _, c := range claims {
		c.crowd = crowd
	}
	return claims
}

func (file SignatureFile) claims() (claims []*claim) {
	var signatures []*keys.Signature
	err := file.unread
	if err == nil {
		signatures, err = keys.ParseSignatures(file.Name, file.Data)
	}
	if err != nil && !file.guessed {
		failure := reason.Of(err)
		failure.Message = strings.TrimPrefix(failure.Message, file.Name+": ")
		return []*claim{{report: Signature{File: file.Name}, err: failure}}
	}
	for _, s := range signatures {
		claims = append(claims, &claim{report: Signature{File: s.Name(), Format: s.Format()}, signature: s, file: file.Data})
	}
	return claims
}

func signaturesOf(claims []*claim) []*keys.Signature {
	var signatures []*keys.Signature
	for _, c := range claims {
		if c.signature != nil {
			signatures = append(signatures, c.signature)
		}
	}
	return signatures
}

// examine sets the error of each claim that could be read, on all cores.
func examine(ctx context.Context, claims []*claim, check func(*claim) error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, c := range claims {
		if c.err == nil {
			group.Go(func() error {
				if c.err = ctx.Err(); c.err == nil {
					c.err = check(c)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // Each error belongs to its claim.
}

func (v *Verifier) trustNow() keys.Trust {
	trust := v.trust
	trust.Now = v.now()
	return trust
}

// attribute finds the entry that governs a verified signature. A key that the policy lists is judged
// by its own entry, whatever certificate it comes in.
func (v *Verifier) attribute(c *claim, verified *keys.Verified) error {
	signer, listed := v.policy.KeyFor(verified.Key)
	switch {
	case listed:
	case verified.Identity != nil:
		signer, listed = v.policy.IdentityFor(verified.Identity.Issuer, verified.Identity.Subject)
	case verified.Certificate != nil:
		signer, listed = v.policy.AuthorityFor(verified.Certificate.Authority)
	}
	if !listed {
		return reason.Refuse(keys.UnknownSigner, "the key %s is not in policy %q", verified.Key, v.policy.Name()).
			WithHint("if it should be, add it with 'fluxseal policy add'")
	}
	c.verified, c.signer = verified, signer
	c.report.KeyID, c.report.Owner, c.report.Identity = signer.ID, signer.Owner, verified.Identity
	c.report.Key, c.report.Fingerprint = verified.Key, verified.Key.Fingerprint()
	if len(verified.Times) > 0 {
		c.report.SignedAt = verified.Times[0]
	}
	if signer.Kind == policy.KindAuthority {
		if c.report.Principals = allowedPrincipals(signer, verified.Certificate); len(c.report.Principals) == 0 {
			return reason.Refuse(WrongPrincipal, "the certificate is for %.200q, which %s is not trusted to certify",
				strings.Join(verified.Certificate.Principals, ","), signer)
		}
	}
	return nil
}

func allowedPrincipals(authority policy.Signer, certificate *keys.Certificate) []string {
	return slices.DeleteFunc(slices.Clone(certificate.Principals), func(name string) bool { return !authority.Allows(name) })
}

// fingerprints returns every name under which the claim's signer could have been revoked.
func (c *claim) fingerprints() []string {
	all := append(c.signer.Fingerprints(), policy.KeyFingerprints(c.verified.Key)...)
	if identity := c.verified.Identity; identity != nil {
		all = append(all, policy.IdentityFingerprint(identity.Issuer, identity.Subject))
	}
	return all
}

// setStatement notes a FLUX Statement as what the signature vouches for, however it was spelt.
func (c *claim) setStatement(statement *predicate.Statement) error {
	canonical, err := statement.Bytes()
	c.statement, c.profile, c.contents = statement, statement.Predicate.Profile, predicate.DigestOf(canonical)
	c.report.Covers, c.report.PredicateType = CoversStatement, predicate.Type
	return err
}

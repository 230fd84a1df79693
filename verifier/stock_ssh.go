package verifier

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// sshAction is the ledger's name for the flow through ssh-keygen's command line.
const sshAction = "ssh"

// An SSHRequest is the question that "ssh-keygen -Y verify" answers.
type SSHRequest struct {
	Signature SignatureFile
	Namespace string
	// Principal is who the signer must be.
	Principal string
	// ClaimedTime, if set, is when the signer says that it signed. Anyone can say that, so the key must
	// have been valid then as well as being trusted now.
	ClaimedTime time.Time
	// Revoked adds to the policy's revoked keys.
	Revoked []policy.Revocation
}

// CheckSSH verifies one SSH signature. In the namespace "flux" that takes a [policy.BundleSigner] who
// meets the rule for bundles alone, and in any other a [policy.CommitSigner].
func (v *Verifier) CheckSSH(ctx context.Context, message io.Reader, request SSHRequest) (Tally, error) {
	if request.Namespace == "" || request.Principal == "" {
		return Tally{}, reason.Misuse("verifying an SSH signature needs a namespace and a principal")
	}
	c := parseSSH(request.Signature)
	h := &hearing{record: ledger.Record{Action: sshAction, Subject: request.Namespace}, claims: []*claim{c}, namespace: request.Namespace}
	trust := v.trustNow()
	trust.Namespace = request.Namespace
	if c.err == nil {
		c.err = v.examineSSH(ctx, c, trust, message)
		h.record.Digests = known(c.contents)
	}
	h.accept = func(c *claim) error {
		role := policy.RoleFor(request.Namespace)
		if err := request.check(c, role); err != nil || role != policy.BundleSigner {
			return err
		}
		return v.acceptAlone(c)
	}
	return v.decide(ctx, h)
}

func (r SSHRequest) check(c *claim, role policy.Role) error {
	involved := c.fingerprints()
	if certificate := c.signature.Unverified().Certificate; certificate != nil {
		involved = append(involved, policy.KeyFingerprints(certificate.Authority)...)
	}
	for _, revoked := range r.Revoked {
		if slices.Contains(involved, revoked.Fingerprints()[0]) {
			return reason.Refuse(policy.KeyRevoked, "the key %s, or its authority, is on the given list of revoked keys", c.verified.Key)
		}
	}
	if !c.signer.Allows(r.Principal) || c.signer.Kind == policy.KindAuthority && !slices.Contains(c.report.Principals, r.Principal) {
		return reason.Refuse(WrongPrincipal, "the signature, under %s, is not that of %.200q", c.signer, r.Principal).
			WithHint("'fluxseal -Y find-principals' shows whose it is")
	}
	if r.ClaimedTime.IsZero() {
		return nil
	}
	return c.signer.Check(role, r.ClaimedTime)
}

func parseSSH(file SignatureFile) *claim {
	claims := parseClaims([]SignatureFile{file})
	if len(claims) == 1 && (claims[0].err != nil || claims[0].report.Format == keys.SSH) {
		return claims[0]
	}
	return &claim{report: Signature{File: file.Name}, err: reason.Refuse(keys.MalformedSignature, "%s is not one SSH signature", file.Name)}
}

func (v *Verifier) examineSSH(ctx context.Context, c *claim, trust keys.Trust, r io.Reader) error {
	message := keys.NewMessage(c.signature)
	start, err := readMessage(ctx, r, message)
	if err != nil {
		return err
	}
	c.contents, c.report.Covers = message.Digest(), CoversBlob
	verified, err := c.signature.Verify(trust, message)
	if c.err = err; err != nil {
		v.explainText([]*claim{c}, trust, signedText{"file", start.data})
		return c.err
	}
	c.profile = statedProfile(start.data)
	return v.attribute(c, verified)
}

// Principals returns the names under which the policy knows the key that an SSH signature claims.
// Like "ssh-keygen -Y find-principals", it verifies nothing and ignores the key's standing.
func (v *Verifier) Principals(signature SignatureFile) ([]string, error) {
	c := parseSSH(signature)
	if c.err != nil {
		return nil, c.err
	}
	claims := c.signature.Unverified()
	if signer, ok := v.policy.KeyFor(claims.Key); ok {
		return slices.DeleteFunc(signer.Names(), func(name string) bool { return !signer.Allows(name) }), nil
	}
	if err := v.attribute(c, &keys.Verified{Key: claims.Key, Certificate: claims.Certificate}); err != nil {
		return nil, err
	}
	return c.report.Principals, nil
}

// CheckSSHIntegrity is "ssh-keygen -Y check-novalidate": it returns the key that made a signature,
// trusted or not, unless that key is revoked. Its record is of the kind [ledger.KindIntegrity].
func (v *Verifier) CheckSSHIntegrity(ctx context.Context, r io.Reader, signature SignatureFile, namespace string) (keys.PublicKey, error) {
	if namespace == "" {
		return keys.PublicKey{}, reason.Misuse("checking an SSH signature needs a namespace")
	}
	c := parseSSH(signature)
	record := ledger.Record{Kind: ledger.KindIntegrity, Action: sshAction, Subject: namespace}
	var key keys.PublicKey
	verdict := c.err
	if verdict == nil {
		message := keys.NewMessage(c.signature)
		if key, verdict = c.signature.Unverified().Key, drain(ctx, r, message); verdict == nil {
			record.Digests = known(message.Digest())
			_, verdict = c.signature.Verify(keys.Trust{Keys: keys.NewKeyring(key), Namespace: namespace}, message)
		}
	}
	err := v.at(ctx, func(tx *ledger.Tx, m moment, stale error) error {
		if verdict = cmp.Or(stale, verdict); verdict == nil {
			verdict = m.checkRevoked("the key "+key.String(), policy.KeyFingerprints(key))
		}
		if tx != nil {
			record.Policy = tx.KeepPolicy(v.policy)
			record.SetOutcome(verdict)
			tx.Append(record)
		}
		return nil
	})
	if err = cmp.Or(err, verdict); err != nil {
		return keys.PublicKey{}, err
	}
	return key, nil
}

// SignSSH returns an SSH signature, if the policy lets the key sign in the namespace now.
func (v *Verifier) SignSSH(ctx context.Context, signer keys.Signer, namespace string, r io.Reader) ([]byte, error) {
	if namespace == "" {
		return nil, reason.Misuse("an SSH signature needs a namespace")
	}
	message := keys.NewMessageToSign(signer, keys.SSH)
	if err := drain(ctx, r, message); err != nil {
		return nil, err
	}
	// Only the signature shows which certificate the key comes in, so it is made first, and withheld if need be.
	signed, err := keys.Sign(ctx, signer, keys.SSH, message, keys.SignOptions{Namespace: namespace})
	c := &claim{err: err}
	if err == nil {
		c = parseSSH(SignatureFile{Name: "the new signature", Data: signed.File})
	}
	if c.err == nil {
		trust := v.trustNow()
		trust.Namespace = namespace
		var verified *keys.Verified
		if verified, c.err = c.signature.Verify(trust, message); c.err == nil {
			c.err = v.attribute(c, verified)
		}
	}
	return v.permit(ctx, signing{
		record: ledger.Record{Action: sshAction, Subject: namespace, Digests: known(message.Digest())},
		claim:  c, namespace: namespace, failure: c.err,
		sign: func() ([]byte, error) { return signed.File, nil },
	})
}

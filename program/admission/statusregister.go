package admission

import (
	"context"
	"errors"
	"fmt"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// untilChanged is when the register's answers expire: 9999-12-31T23:59:59.999Z. The register is
// read afresh in each transaction, so an earlier time would guard nothing and only prevent reports.
const untilChanged program.Time = 253402300799999

// readRegister answers for a program as observed now, with the next sequence. The status is the
// graver of the program's entry and the standing of its authorizer key.
func (t *txn) readRegister(p *registered) (observed, error) {
	trust, err := t.trust()
	if err != nil {
		return observed{}, err
	}
	current := observed{program.Active, p.Observed.Sequence + 1, t.now, untilChanged}
	switch distrust := t.distrust(trust, p); {
	case p.Declared == program.Revoked || reason.Is(distrust, policy.KeyRevoked):
		current.Status = program.Revoked
	case p.Declared == program.Suspended || reason.Is(distrust, policy.KeySuspended):
		current.Status = program.Suspended
	case distrust != nil:
		return observed{}, indeterminate(p, distrust).WithHint("trust the key again with 'fluxseal ledger trust', or supersede the program")
	case p.Declared == "":
		return observed{}, indeterminate(p, errors.New("it was never activated")).WithHint("activate it with 'fluxseal program activate'")
	}
	return current, nil
}

// trust returns the ledger's policy, and names it in the log record.
func (t *txn) trust() (*ledger.Trust, error) {
	trust, err := t.tx.Policy()
	if err == nil {
		t.log.Policy = new(ledger.RefOf(trust.Policy))
	}
	return trust, err
}

// distrust returns why the key that authorized a registered program no longer vouches for it, or nil.
func (t *txn) distrust(trust *ledger.Trust, p *registered) error {
	signer, listed := trust.Policy.KeyFor(p.Key)
	if !listed || signer.Owner != p.Issuer.ID {
		if trust.IsRevoked(policy.KeyFingerprints(p.Key)...) {
			return reason.Refuse(policy.KeyRevoked, "its authorizer key %s is revoked", p.Issuer.KeyID)
		}
		return fmt.Errorf("the ledger's policy no longer lists its authorizer key %s for %s", p.Issuer.KeyID, p.Issuer.ID)
	}
	signer = trust.Standing(signer)
	err := signer.Check(policy.ProgramAuthorizer, t.tx.Now())
	if reason.Is(err, policy.KeyExpired) && p.PolicyID == trust.Policy.ID() {
		// A retired key still vouches for what this ledger accepted during its window.
		return signer.Check(policy.ProgramAuthorizer, p.RegisteredAt.Std())
	}
	return err
}

// SetStatus writes a program's entry in the status register of a store from [OpenOnLedger]: active,
// suspended, or revoked, which is final. The note goes in the log. It returns the status that the
// program then has, which is graver than the entry if its authorizer key is suspended.
func (s *Store) SetStatus(ctx context.Context, ref ProgramRef, status program.Status, note string) (program.Status, error) {
	action, ok := map[program.Status]string{program.Active: "activate", program.Suspended: "suspend", program.Revoked: "revoke"}[status]
	if !ok {
		return "", reason.Misuse("a program can be made ACTIVE, SUSPENDED or REVOKED, not %.40q", status)
	}
	if !s.onLedger {
		return "", noRegister()
	}
	return decide(ctx, s, action, func(t *txn) (program.Status, error) {
		p, err := t.program(ref)
		if err != nil {
			return "", err
		}
		t.aboutProgram(&p.Signed)
		t.detail.Note = note
		if status == program.Revoked && p.Declared == status {
			return status, unchanged{}
		}
		err = t.declare(p, status)
		return p.Observed.Status, err
	})
}

func noRegister() error {
	return reason.Misuse("this store takes its status from a source of its own, and has no status register")
}

func (t *txn) declare(p *registered, status program.Status) error {
	if p.isFinal() && p.Observed.Status != status {
		return t.inactive(p)
	}
	if status == program.Active {
		if err := t.checkAudience(p.Program); err != nil {
			return err
		}
	}
	before := p.Declared
	p.Declared = status
	current, err := t.readRegister(p)
	if err != nil {
		p.Declared = before
		return err
	}
	p.Observed, t.detail.Status = current, current.Status
	p.save(t)
	if current.Status == program.Revoked && status != program.Revoked {
		p.Declared = before
		return t.inactive(p)
	}
	return nil
}

func (t *txn) checkAudience(p *program.Program) error {
	audience, err := t.tx.Audience()
	if err == nil && audience != p.Audience {
		return reason.Refuse(program.AudienceMismatch, "the program %s is signed for the audience %s, and this ledger is %s", p.ID, p.Audience, audience).
			WithHint("use the ledger that it was signed for, or sign it for this one")
	}
	return err
}

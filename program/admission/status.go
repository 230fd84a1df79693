package admission

import (
	"context"
	"errors"
	"fmt"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// observed is a program's stored status, and the observation that it came from.
type observed struct {
	Status     program.Status `json:"status"`
	Sequence   int64          `json:"sequence"`
	ObservedAt program.Time   `json:"observed_at"`
	ExpiresAt  program.Time   `json:"expires_at"`
}

type statusAnswer = answer[StatusObservation]

func statusQuery(signed *program.Signed) StatusQuery {
	return StatusQuery{signed.Program.TenantID, signed.Program.ID, signed.Digest, signed.Program.Version}
}

// applyStatus stores a program's current status, and refuses unless the program may admit now.
// What it stores outlives any refusal, so a revocation that has been seen is never forgotten.
func (t *txn) applyStatus(p *registered, said statusAnswer) error {
	if err := t.storeStatus(p, said); err != nil {
		return err
	}
	return t.mayAdmit(p)
}

func (t *txn) mayAdmit(p *registered) error {
	if p.Observed.Status != program.Active {
		return t.inactive(p)
	}
	return p.Program.CheckTime(t.now)
}

func (t *txn) storeStatus(p *registered, said statusAnswer) error {
	if p.isFinal() {
		return nil
	}
	current, err := t.currentStatus(p, said)
	if err == nil && current != p.Observed {
		p.Observed = current
		p.save(t)
	}
	return err
}

func (p *registration) isFinal() bool {
	return p.Observed.Status == program.Superseded || p.Observed.Status == program.Revoked
}

// currentStatus returns the register's answer, or the source's if it can be believed.
func (t *txn) currentStatus(p *registered, said statusAnswer) (observed, error) {
	if t.onLedger {
		return t.readRegister(p)
	}
	o, stored := said.value, p.Observed
	current := observed{o.Status, o.Sequence, o.ObservedAt, o.ExpiresAt}
	var malformed faults
	malformed.time("expires_at", o.ExpiresAt)
	malformed.integer("sequence", o.Sequence, program.MaxInteger)
	var doubt error
	switch {
	case said.missing != nil:
		doubt = said.missing
	case o.Format != StatusFormat || !isDeclarable(o.Status) || malformed.first != nil:
		doubt = errors.New("the source's answer is malformed")
	case o.StatusQuery != statusQuery(&p.Signed):
		doubt = errors.New("the source's answer is about another program")
	case !isFresh(o.ObservedAt, t.now, t.config.MaxStatusAge):
		doubt = staleError(o.ObservedAt, t.now, t.config.MaxStatusAge)
	case o.ExpiresAt <= t.now:
		doubt = fmt.Errorf("the source's answer expired at %s", o.ExpiresAt)
	case o.Sequence < stored.Sequence:
		doubt = fmt.Errorf("the source's answer has sequence %d, and %d has been seen", o.Sequence, stored.Sequence)
	case o.Sequence == stored.Sequence && current != stored:
		doubt = fmt.Errorf("the source has given two answers with sequence %d", o.Sequence)
	default:
		return current, nil
	}
	return observed{}, indeterminate(p, doubt)
}

func isDeclarable(status program.Status) bool {
	return status == program.Active || status == program.Suspended || status == program.Revoked
}

func indeterminate(p *registered, doubt error) *reason.Error {
	return reason.Refuse(StatusIndeterminate, "the program %s has no current status: %v", p.Program.ID, doubt)
}

// inactive is the refusal for a stored status other than active.
func (t *txn) inactive(p *registered) error {
	byKey := t.onLedger && p.Declared != p.Observed.Status
	switch id := p.Program.ID; {
	case p.Observed.Status == program.Superseded:
		return reason.Refuse(ProgramSuperseded, "version %d of the program %s has been superseded by %s", p.Program.Version, id, p.SupersededBy).
			WithHint("use the latest version")
	case p.Observed.Status == program.Revoked && byKey:
		return reason.Refuse(ProgramRevoked, "the program %s is revoked, because its authorizer key %s is", id, p.Issuer.KeyID).
			WithHint("sign a program with a new id, with a key that is trusted")
	case p.Observed.Status == program.Revoked:
		return reason.Refuse(ProgramRevoked, "the program %s is revoked", id).WithHint("revocation is final; sign a program with a new id")
	case byKey:
		return reason.Refuse(ProgramSuspended, "the program %s is suspended, because its authorizer key %s is", id, p.Issuer.KeyID).
			WithHint("resume the key with 'fluxseal policy resume', then run 'fluxseal ledger trust'")
	case t.onLedger:
		return reason.Refuse(ProgramSuspended, "the program %s is suspended", id).WithHint("resume it with 'fluxseal program activate'")
	default:
		return reason.Refuse(ProgramSuspended, "the program %s is suspended", id)
	}
}

// askStatus asks the outside source, if the store has one.
func (s *Store) askStatus(ctx context.Context, signed *program.Signed) statusAnswer {
	if s.onLedger {
		return statusAnswer{}
	}
	return s.config.Status.ask(ctx, statusQuery(signed))
}

// signedProgram returns a program for the sources to be asked about, outside any transaction.
func (s *Store) signedProgram(ctx context.Context, ref ProgramRef) (*program.Signed, error) {
	if cached, ok := s.programs.get(ref.Digest); ok && cached.verified.Program.TenantID == ref.TenantID {
		return &cached.verified.Signed, nil
	}
	return view(ctx, s, func(t *txn) (*program.Signed, error) {
		p, err := t.program(ref)
		if err != nil {
			return nil, err
		}
		return &p.Signed, nil
	})
}

// RefreshStatus stores a program's current status, whatever it is, and returns it. Otherwise only
// reserving and beginning do, and a report can end no later than the stored status expires.
func (s *Store) RefreshStatus(ctx context.Context, ref ProgramRef) (program.Status, error) {
	signed, err := s.signedProgram(ctx, ref)
	if err != nil {
		return "", err
	}
	said := s.askStatus(ctx, signed)
	return decide(ctx, s, "refresh", func(t *txn) (program.Status, error) {
		p, err := t.program(ref)
		if err != nil {
			return "", err
		}
		t.aboutProgram(&p.Signed)
		before := p.Observed
		if err := t.storeStatus(p, said); err != nil {
			return "", err
		}
		// The register's answers differ only in their date, unless the status has changed.
		if p.Observed.Status == before.Status && p.Observed.ExpiresAt == before.ExpiresAt && (s.onLedger || p.Observed == before) {
			return before.Status, unchanged{}
		}
		t.detail.Status = p.Observed.Status
		return p.Observed.Status, nil
	})
}

package admission

import (
	"cmp"
	"context"
	"fmt"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// A ProgramRef names one version of a program.
type ProgramRef struct {
	TenantID string           `json:"tenant_id"`
	Digest   predicate.Digest `json:"program_digest"`
}

// Register verifies the first version of a program and claims its authorization for it, for good.
// Doing so a second time is refused with [ProgramExists].
func (s *Store) Register(ctx context.Context, artifact []byte, expected program.Context) (*program.RuntimeState, error) {
	state, _, err := s.install(ctx, installation{artifact: artifact, expected: expected})
	return state, err
}

// Supersede verifies the next version of an active program and puts it in that one's place, with
// nothing spent. Occurrences of the old version that have begun can still take their outcomes.
func (s *Store) Supersede(ctx context.Context, artifact []byte, expected program.Context) (*program.RuntimeState, error) {
	state, _, err := s.install(ctx, installation{artifact: artifact, expected: expected, EnrollOptions: EnrollOptions{Supersede: true}})
	return state, err
}

// EnrollOptions are the choices of [Store.Enroll].
type EnrollOptions struct {
	// Supersede takes a later version in place of a first.
	Supersede bool
	// Activate also makes the program active, unless it has an entry in the status register.
	Activate bool
}

// Enroll is [Store.Register] or [Store.Supersede] for a job that may be run again. The identical
// program succeeds once more, with created false, even if it has since expired; it is never
// refreshed or resumed by that. Expired reservations that block a supersession are reaped.
func (s *Store) Enroll(ctx context.Context, artifact []byte, expected program.Context, options EnrollOptions) (state *program.RuntimeState, created bool, err error) {
	if options.Activate && !s.onLedger {
		return nil, false, noRegister()
	}
	in := installation{artifact: artifact, expected: expected, EnrollOptions: options, repeatable: true}
	state, created, err = s.install(ctx, in)
	if !reason.Is(err, ReservedWorkExists) {
		return state, created, err
	}
	successor, parseErr := program.ParseUnverified(artifact)
	if parseErr != nil {
		return nil, false, parseErr
	}
	reaped, reapErr := s.ReapExpired(ctx, ProgramRef{expected.TenantID, *successor.Program.Supersedes})
	if reapErr != nil || reaped == 0 {
		return nil, false, cmp.Or(reapErr, err)
	}
	return s.install(ctx, in)
}

type installation struct {
	artifact []byte
	expected program.Context
	EnrollOptions
	repeatable bool
}

func (s *Store) install(ctx context.Context, in installation) (state *program.RuntimeState, created bool, err error) {
	action, said := "register", statusAnswer{}
	if in.Supersede {
		action, said = "supersede", s.askAboutPredecessor(ctx, in.artifact)
	}
	state, err = decide(ctx, s, action, func(t *txn) (*program.RuntimeState, error) {
		t.log.Digests = []predicate.Digest{predicate.DigestOf(in.artifact)}
		if !in.Supersede && !s.onLedger && s.config.Status == nil {
			return nil, reason.Refuse(StatusIndeterminate, "the store has no status source, so no program could ever run in it")
		}
		if err := in.expected.Check(); err != nil {
			return nil, err
		}
		t.log.Subject = in.expected.ProgramID
		p := t.identical(in)
		if p != nil && (!in.Activate || p.Declared != "" || p.isFinal()) {
			return p.runtimeState(), unchanged{}
		}
		var err error
		if created = p == nil; created {
			p, err = t.install(in, said)
		} else {
			t.log.Action = "activate"
		}
		if err == nil && in.Activate {
			err = t.declare(p, program.Active)
		}
		if err != nil {
			return nil, err
		}
		return p.runtimeState(), nil
	})
	return state, created && err == nil, err
}

func (t *txn) install(in installation, said statusAnswer) (*registered, error) {
	v, err := t.verify(in, t.now)
	if err != nil {
		return nil, err
	}
	next, tenant := v.Program, v.Program.TenantID
	var predecessor *registered
	if in.Supersede {
		predecessor, err = t.predecessor(v, said)
	} else if next.Version != 1 {
		err = reason.Refuse(SupersessionInvalid, "the program %s is version %d, and only version 1 can be registered", next.ID, next.Version).
			WithHint("use 'fluxseal program supersede'")
	}
	if err != nil {
		return nil, err
	}
	head := heads.key(tenant, next.ID)
	if programKey(ProgramRef{tenant, v.Digest}).exists(t) || !in.Supersede && head.exists(t) {
		return nil, reason.Refuse(ProgramExists, "the tenant %s has a program %s already", tenant, next.ID).
			WithHint("to change it, sign its next version and use 'fluxseal program supersede'")
	}
	if err := t.checkAuthorizationFree(tenant, next.AuthorizationDigest); err != nil {
		return nil, err
	}

	if predecessor != nil {
		predecessor.Observed = observed{program.Superseded, min(predecessor.Observed.Sequence+1, program.MaxInteger), t.now, predecessor.Program.ExpiresAt}
		predecessor.SupersededBy = &v.Digest
		predecessor.save(t)
		t.log.Digests = append(t.log.Digests, predecessor.Digest)
	}
	p := &registered{Verified: v, registration: &registration{
		ArtifactDigest: t.tx.Keep(v.Artifact), RegisteredAt: t.now, KeyPEM: string(v.Key.PEM()),
		Observed: observed{program.Active, 0, t.now, next.ExpiresAt}, Tally: newTally(next),
	}}
	if t.log.Policy != nil {
		p.PolicyID = t.log.Policy.ID
	}
	p.save(t)
	head.put(t, v.Digest)
	fences.key(tenant, next.AuthorizationDigest.Hex()).put(t, v.Digest)
	t.log.Evidence = []predicate.Digest{p.ArtifactDigest}
	return p, nil
}

// verify holds an artifact to the store's keys and the context, as of a given time.
func (t *txn) verify(in installation, at program.Time) (*program.Verified, error) {
	pins := t.config.Pins
	if t.onLedger {
		trust, err := t.trust()
		if err != nil {
			return nil, err
		}
		pins = program.Pins{}
		for _, s := range trust.Policy.Keys() {
			pins[s.ID] = program.Pin{IssuerID: s.Owner, Key: s.PublicKey, Distrust: trust.Standing(s).Check(policy.ProgramAuthorizer, at.Std())}
		}
	}
	v, err := program.Verify(in.artifact, pins, program.Expected{Context: in.expected, Now: at.Std()})
	if err != nil {
		if digest, signed := program.RefusedDigest(err); signed {
			t.log.Digests = []predicate.Digest{digest}
		}
		if t.onLedger && reason.Is(err, program.ProgramIssuerUntrusted) {
			err = reason.Of(err).WithHint("the ledger goes by its own copy of the policy; 'fluxseal ledger trust --policy FILE' updates it")
		}
		return nil, err
	}
	t.aboutProgram(&v.Signed)
	t.log.Signers = []ledger.Signer{{Key: v.Key.ID().String(), Fingerprint: v.Key.Fingerprint(), ID: v.Issuer.KeyID, Owner: v.Issuer.ID, Counted: true}}
	if t.onLedger {
		return v, t.checkAudience(v.Program)
	}
	return v, nil
}

// identical returns the registered program that an enrolment repeats, if its key is still trusted
// for the time at which it was registered.
func (t *txn) identical(in installation) *registered {
	if !in.repeatable {
		return nil
	}
	claimed, err := program.ParseUnverified(in.artifact)
	if err != nil || in.Supersede != (claimed.Program.Version > 1) {
		return nil
	}
	stored := programKey(ProgramRef{claimed.Program.TenantID, claimed.Digest}).get(t)
	if stored == nil {
		return nil
	}
	v, err := t.verify(in, stored.RegisteredAt)
	if err != nil {
		return nil
	}
	return &registered{stored, v}
}

// checkAuthorizationFree keeps one authorization from being spent both inside a program and outside.
func (t *txn) checkAuthorizationFree(tenant string, authorization predicate.Digest) error {
	if claimant := fences.key(tenant, authorization.Hex()).get(t); claimant != nil {
		return reason.Refuse(BindingMismatch, "the authorization %s belongs to the program %s for good", authorization, claimant).
			WithHint("each program, and each version of one, needs an authorization of its own")
	}
	for _, admissionID := range ordinaryHolds.key(tenant, authorization.Hex()).all(t) {
		return reason.Refuse(BindingMismatch, "the ordinary admission %s is reserved under the authorization %s", *admissionID, authorization).
			WithHint("release or reap that admission first")
	}
	return nil
}

// askAboutPredecessor keeps a revocation that no reserve has stored yet from being superseded away.
func (s *Store) askAboutPredecessor(ctx context.Context, artifact []byte) statusAnswer {
	if s.onLedger {
		return statusAnswer{}
	}
	v, err := program.Authenticate(artifact, s.config.Pins)
	if err != nil || v.Program.Supersedes == nil {
		return statusAnswer{missing: err}
	}
	p := v.Program
	return s.config.Status.ask(ctx, StatusQuery{p.TenantID, p.ID, *p.Supersedes, p.Version - 1})
}

// predecessor returns the program that a successor may take the place of.
func (t *txn) predecessor(successor *program.Verified, said statusAnswer) (*registered, error) {
	next := successor.Program
	if next.Supersedes == nil {
		return nil, reason.Refuse(SupersessionInvalid, "the program %s is version 1, which supersedes nothing", next.ID).
			WithHint("use 'fluxseal program register'")
	}
	old, err := t.program(ProgramRef{next.TenantID, *next.Supersedes})
	if err != nil {
		return nil, err
	}
	invalid := func(why string) error {
		return reason.Refuse(SupersessionInvalid, "version %d of %s cannot supersede %s: %s", next.Version, next.ID, old.Digest, why)
	}
	if why := breakInLineage(&old.Signed, &successor.Signed); why != "" {
		return nil, invalid(why)
	}
	// The register is read in this transaction, so when it has no answer there is nothing unseen.
	if err := t.storeStatus(old, said); err != nil && (!t.onLedger || !reason.Is(err, StatusIndeterminate)) {
		return nil, err
	}
	// Only superseding moves the head, so a version that is still active is the head.
	if old.Observed.Status != program.Active {
		return nil, invalid("that version is " + string(old.Observed.Status))
	}
	if n := old.Tally.sum().Reserved; n > 0 {
		return nil, reason.Refuse(ReservedWorkExists, "version %d of %s has reservations that have not begun (%d)", old.Program.Version, next.ID, n).
			WithHint("try again once they have begun, been released or expired")
	}
	return old, nil
}

func breakInLineage(predecessor, successor *program.Signed) string {
	switch old, next := predecessor.Program, successor.Program; {
	case next.ID != old.ID:
		return "that is the program " + old.ID
	case next.Version != old.Version+1:
		return fmt.Sprintf("that is version %d", old.Version)
	case successor.Issuer.ID != predecessor.Issuer.ID:
		return "the issuer must stay " + predecessor.Issuer.ID
	case next.SubjectID != old.SubjectID:
		return "the subject must stay " + old.SubjectID
	case next.Audience != old.Audience:
		return "the audience must stay " + old.Audience
	case next.ObjectiveDigest != old.ObjectiveDigest:
		return "the objective must not change"
	case next.PresentationDigest != old.PresentationDigest:
		return "the presentation must not change"
	case next.AuthorizationDigest == old.AuthorizationDigest:
		return "it needs a new authorization"
	}
	return ""
}

package admission

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// A Request asks for one occurrence of a node. The tenant is the admission's.
type Request struct {
	ProgramDigest predicate.Digest
	NodeID        string
	// OccurrenceID, like the admission's own id and operation id, can never be used again, even if
	// the reservation is released.
	OccurrenceID string
	Admission    Form
	// ActionMatchEvidence goes to the action match source. It must be nil for an exact node.
	ActionMatchEvidence []byte
	// OwnerToken is optional. A caller that saves one first cannot lose it in a crash.
	OwnerToken OwnerToken
}

// A reservation is a request that is well-formed, with what the sources said of it.
type reservation struct {
	facts
	token OwnerToken
	owner predicate.Digest

	bound       bool
	hasEvidence bool
	status      statusAnswer
	match       answer[Match]
	// absent is the refusal of a program that was not there when the sources were to be asked.
	absent error
}

// Reserve admits an occurrence of a program's node and sets its charges aside. The action must not
// start yet: see [Store.Begin].
func (s *Store) Reserve(ctx context.Context, request Request) (*Grant, error) {
	r, err := s.prepare(ctx, request)
	if err != nil {
		return nil, err
	}
	return decide(ctx, s, "reserve", func(t *txn) (*Grant, error) { return t.reserve(r) })
}

// CheckReserve returns what [Store.Reserve] would, and changes and logs nothing.
func (s *Store) CheckReserve(ctx context.Context, request Request) error {
	r, err := s.prepare(ctx, request)
	if err != nil {
		return err
	}
	rollBack := errors.New("only checking")
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		t := s.newTxn(tx)
		_, err := t.reserve(r)
		return cmp.Or(t.failed, err, rollBack)
	})
	if errors.Is(err, rollBack) {
		return nil
	}
	return err
}

func (s *Store) prepare(ctx context.Context, request Request) (*reservation, error) {
	link := &Link{request.ProgramDigest, request.NodeID, request.OccurrenceID}
	snapshot, bound, err := sealBound(request.Admission, *link)
	if err != nil {
		return nil, err
	}
	r, err := newReservation(facts{snapshot, link}, request.OwnerToken)
	if err != nil {
		return nil, err
	}
	r.bound, r.hasEvidence = bound, request.ActionMatchEvidence != nil
	if s.onLedger && !r.hasEvidence {
		return r, nil
	}
	signed, err := s.signedProgram(ctx, link.program(snapshot.body.TenantID))
	if reason.IsRefusal(err) {
		r.absent = err
		return r, nil
	} else if err != nil {
		return nil, err
	}
	if node := signed.Program.Node(link.NodeID); node != nil {
		if node.Action.Mode == program.Profile && r.hasEvidence && namesProfile(snapshot.body, signed.Program, node) {
			query := MatchQuery{bytes.Clone(request.ActionMatchEvidence), matchValues(snapshot.body, signed.Program, node)}
			r.match = s.config.ActionMatch.ask(ctx, query)
		}
		r.status = s.askStatus(ctx, signed) // Last, because its answer ages.
	}
	return r, nil
}

func newReservation(f facts, prepared OwnerToken) (r *reservation, err error) {
	r = &reservation{facts: f, token: prepared}
	if prepared == "" {
		r.token = NewOwnerToken()
	}
	r.owner, err = r.token.digest()
	return r, err
}

func (t *txn) reserve(r *reservation) (*Grant, error) {
	b := r.snapshot.body
	t.aboutAdmission(b.ref(), &r.snapshot.digest, r.link)
	if r.absent != nil {
		return nil, r.absent
	}
	t.prefetch(r.keys()...)
	p, err := t.program(r.link.program(b.TenantID))
	if err != nil {
		return nil, err
	}
	t.log.Subject = p.Program.ID
	node := p.Program.Node(r.link.NodeID)
	if node == nil {
		return nil, reason.Refuse(BindingMismatch, "the program %s has no node %s", p.Program.ID, r.link.NodeID)
	}
	if err := t.applyStatus(p, r.status); err != nil {
		return nil, err
	}
	if err := r.mismatch(p.Program, node); err != nil {
		return nil, reason.Refuse(BindingMismatch, "this is not what %s allows: %v", node.ID, err).
			WithHint("if the change is meant, have the authorizer sign a new version of the program")
	}
	switch {
	case b.ExpiresAt > p.Program.ExpiresAt:
		return nil, reason.Refuse(ExpirationMismatch, "the admission expires at %s, after its program does at %s", b.ExpiresAt, p.Program.ExpiresAt)
	case !r.bound:
		return nil, reason.Refuse(BindingMismatch, "the snapshot is not bound to the occurrence %s of %s, and to it alone", r.link.OccurrenceID, node.ID).
			WithHint("pass an unsealed body with no %s resource, and the store will bind it", KindProgram)
	case occurrences.key(r.link.parts(b.TenantID)...).exists(t):
		return nil, reason.Refuse(OccurrenceConflict, "the program %s has had an occurrence %s", p.Program.ID, r.link.OccurrenceID).WithHint(useNewIDs)
	}
	if err := p.Tally.roomFor(p.Program, node); err != nil {
		return nil, err
	}
	if err := t.checkNew(b); err != nil {
		return nil, err
	}
	return t.admit(r, &held{program: p, node: node})
}

// mismatch returns how an admission differs from what a node allows, or nil.
func (r *reservation) mismatch(p *program.Program, node *program.Node) error {
	b, exact := r.snapshot.body, node.Action.Mode == program.Exact
	switch subject := b.Input(RoleCandidateManifest).Subject; {
	case subject != p.SubjectID:
		return fmt.Errorf("the subject is %s, and the program's is %s", subject, p.SubjectID)
	case b.authorization() != p.AuthorizationDigest:
		return errors.New("the authorization is not the program's")
	case b.AuthorizationPolicyDigest != node.TrustProgramDigest:
		return errors.New("the authorization policy is not the one that was signed")
	case exact && (b.CAID != node.Action.CAID || b.ActionDigest != node.Action.Digest):
		return errors.New("the action is not the one that was signed")
	case exact && r.hasEvidence:
		return errors.New("an exact action takes no match evidence")
	case exact:
		return nil
	case !r.hasEvidence:
		return fmt.Errorf("there is no evidence that the action fits the profile %s", node.Action.ProfileID)
	case !namesProfile(b, p, node):
		return fmt.Errorf("the evidence is not for the subject %s and the signed profile %s", p.SubjectID, node.Action.ProfileID)
	case r.match.missing != nil:
		return fmt.Errorf("the action was not found to fit the profile %s: %w", node.Action.ProfileID, r.match.missing)
	case r.match.value != Match{matchValues(b, p, node), true, Matched}:
		return fmt.Errorf("the action does not fit the profile %s", node.Action.ProfileID)
	}
	return nil
}

func namesProfile(b *Body, p *program.Program, node *program.Node) bool {
	evidence := b.Input(RoleAEB)
	return evidence.Subject == p.SubjectID && evidence.ProfileDigest == node.Action.ProfileDigest
}

func matchValues(b *Body, p *program.Program, node *program.Node) MatchValues {
	evidence := b.Input(RoleAEB)
	return MatchValues{
		TenantID: p.TenantID, SubjectID: p.SubjectID, ProfileID: node.Action.ProfileID, ProfileDigest: node.Action.ProfileDigest,
		OperationID: b.OperationID, CAID: b.CAID, ActionDigest: b.ActionDigest, TrustEpoch: b.TrustEpoch, TrustConfigurationDigest: b.TrustConfigurationDigest,
		VerifierID: evidence.VerifierID, EvidencePayloadDigest: evidence.PayloadDigest, EvidenceTrustConfigurationDigest: evidence.TrustConfigurationDigest,
	}
}

// keys are those that admitting a reservation reads or writes.
func (r *reservation) keys() []string {
	b := r.snapshot.body
	keys := append(r.link.keys(b.TenantID), string(admissionKey(b.ref())),
		string(operations.key(b.TenantID, b.OperationID)), string(snapshots.key(r.snapshot.digest.Hex())))
	for _, resource := range b.Resources {
		if resource.Kind == KindCounter {
			keys = append(keys, string(counters.key(b.TenantID, resource.ID)))
		} else {
			keys = append(keys, string(holderKey(b.TenantID, resource)))
		}
	}
	if r.link == nil {
		authorization := b.authorization().Hex()
		keys = append(keys, string(fences.key(b.TenantID, authorization)), string(ordinaryHolds.key(b.TenantID, authorization, b.AdmissionID)))
	}
	return keys
}

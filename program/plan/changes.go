package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// A program holds one digest for a whole step, which can say that the step has changed and not
// where. So registering keeps a print of each part. Prints only explain; they decide nothing.
type prints map[string]string

func printsKey(digest predicate.Digest) string { return keyPrefix + "prints/" + digest.Hex() }

func (m measurement) prints() prints {
	const length = 16
	parts := map[string]jsontext.Value{}
	if data, err := json.Marshal(m.Step, json.Deterministic(true)); err != nil || json.Unmarshal(data, &parts) != nil {
		return nil
	}
	made := prints{}
	for member, value := range parts {
		made[member] = predicate.DigestOf(value).Hex()[:length]
	}
	for name, digest := range m.Inputs {
		made["the contents of "+name] = cmp.Or(digest.File, digest.Folder).Hex()[:length]
	}
	return made
}

// differences names the parts that are not the same in both.
func (p prints) differences(other prints) []string {
	all := maps.Clone(p)
	maps.Copy(all, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(part string) bool { return p[part] == other[part] })
}

func (r *Runner) prints(ctx context.Context, digest predicate.Digest) (byStep map[string]prints, err error) {
	err = r.ledger.View(ctx, func(tx *ledger.Tx) error {
		byStep, err = get[map[string]prints](tx, printsKey(digest))
		return err
	})
	return byStep, err
}

// remember keeps the prints of the steps that are as they were signed, and warns of the others.
func (r *Runner) remember(ctx context.Context, p *Plan, state *program.RuntimeState) (warnings []reason.Finding) {
	byStep, meter := map[string]prints{}, p.newMeter()
	for _, step := range p.Steps {
		measured, err := meter.step(ctx, step)
		if err == nil {
			err = measured.change(state.Program, nil)
		}
		if err != nil {
			warnings = append(warnings, p.finding(step, "as things stand here, this step would be refused: "+err.Error(), ""))
			continue
		}
		byStep[step.ID] = measured.prints()
	}
	if err := r.ledger.Update(ctx, func(tx *ledger.Tx) error { return put(tx, printsKey(state.ProgramDigest), byStep) }); err != nil {
		warnings = append(warnings, reason.Finding{Message: "the program is registered, but refusals will not say which part of a step has changed: " + err.Error()})
	}
	return warnings
}

// change refuses a step that is not the one that a program allows. Its prints, if any, say how.
func (m measurement) change(signed *program.Program, before prints) error {
	action, err := m.allowed()
	if err != nil {
		return err
	}
	node := signed.Node(m.Step.ID)
	switch {
	case node == nil:
		return changed("version %d of %s has no step %s", signed.Version, signed.ID, m.Step.ID)
	case node.Action == action:
		return nil
	case before == nil:
		return changed("%s or one of its inputs is not as it was signed in version %d", m.Step.ID, signed.Version)
	}
	return changed("%s is not as it was signed in version %d; what differs: %s", m.Step.ID, signed.Version, strings.Join(before.differences(m.prints()), ", "))
}

// change refuses a plan whose authorization or subject is not the program's.
func (p *Plan) change(signed *program.Program, authorization predicate.Digest) error {
	switch {
	case p.SubjectID != signed.SubjectID:
		return changed("the plan's subject_id is %s, and %s was signed", p.SubjectID, signed.SubjectID)
	case authorization != signed.AuthorizationDigest:
		return changed("%s is not as it was signed in version %d", cmp.Or(p.Authorization, p.File), signed.Version)
	}
	return nil
}

func changed(format string, args ...any) error {
	return reason.Refuse(admission.BindingMismatch, format, args...).
		WithHint("undo the change or, if it is meant, sign the plan again and use 'fluxseal program supersede'")
}

package agentgate

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Policy is an agentPolicy, perhaps narrowed by a skill, ready for decisions. It is safe for
// concurrent use.
type Policy struct {
	canonical jsontext.Value
	digest    predicate.Digest
	// problem is why every call is denied, or empty.
	problem string

	models, allowedUses, deniedUses nameList
	needsPurpose                    bool
	budget                          int64
	skill                           *string
	warnings                        []reason.Finding
}

// Load reads a policy, and a skill if that is not empty or null, from JSON. It never fails: a policy
// that is not valid denies every call, and [Policy.Err] says why.
//
// Beyond what [Decide] checks, a skill is invalid if it has an unknown member, a blank name or a
// negative budget, since its decisions would mislead.
func Load(policy, skill []byte) *Policy {
	p, binding := read(policy, skill)
	if p.problem == "" {
		p.problem = bindingProblem(binding)
	}
	if p.skill != nil && isBlank(*p.skill) {
		p.skill = nil
	}
	if p.problem == "" {
		p.warnings = append(p.warnings, p.nameWarnings()...)
		p.warnings = append(p.warnings, p.skillWarnings(binding)...)
	}
	return p
}

// Invalid returns the policy for a source that could not be read. It denies every call, giving why.
func Invalid(why string) *Policy {
	return &Policy{canonical: jsontext.Value(emptyObject), digest: emptyDigest(), problem: cmp.Or(why, "there is no agent policy")}
}

// Digest returns what each decision gives as its policy digest.
func (p *Policy) Digest() predicate.Digest { return p.digest }

// Bytes returns the RFC 8785 text that [Policy.Digest] is the digest of.
func (p *Policy) Bytes() []byte { return p.canonical.Clone() }

// Err returns why the policy denies every call, or nil if it is valid.
func (p *Policy) Err() error {
	if p.problem == "" {
		return nil
	}
	return reason.Refuse(CodeInvalidPolicy, "%s", p.problem)
}

// Warnings lists the ways in which a valid policy may allow more than its author meant.
func (p *Policy) Warnings() []reason.Finding { return slices.Clone(p.warnings) }

// read applies the checks of RFC-04, and returns the members of the skill too.
func read(policy, skill []byte) (*Policy, map[string]jsontext.Value) {
	p := &Policy{canonical: jsontext.Value(emptyObject), digest: emptyDigest()}
	if problem := p.readPolicy(policy); problem != "" {
		p.problem = "the agent policy " + problem
	}
	if len(skill) == 0 || (jsontext.Value(skill).Kind() == 'n' && jsontext.Value(skill).IsValid()) {
		return p, nil
	}
	binding, problem := membersOf(skill)
	if problem == "" {
		problem = p.narrow(binding)
	}
	if p.problem == "" && problem != "" {
		p.problem = "the skill " + problem
	}
	return p, binding
}

func (p *Policy) readPolicy(policy []byte) (problem string) {
	members, problem := membersOf(policy)
	if problem != "" {
		return problem
	}
	canonical, ok := canonicalOf(policy)
	if !ok {
		return "has a number too large to digest; the most is 2^53-1"
	}
	p.canonical, p.digest = canonical, predicate.DigestOf(canonical)

	problem = unknownMember(members, "allowedModels", "tokenBudget", "allowedUseCases", "deniedUseCases", "purposeLimitation")
	if problem != "" {
		return problem
	}
	if p.models, ok = nameListOf(members["allowedModels"]); !ok {
		return "needs allowedModels, a list of at least one name"
	}
	budget, ok := integerOf(members["tokenBudget"])
	if !ok || budget < 1 || budget > maxInteger {
		return "needs tokenBudget, an integer from 1 to 2^53-1"
	}
	p.budget = int64(budget)
	if p.allowedUses, ok = nameListOf(members["allowedUseCases"]); !ok && members["allowedUseCases"] != nil {
		return "has allowedUseCases that is not a list of at least one name"
	}
	if p.deniedUses, ok = nameListOf(members["deniedUseCases"]); !ok && members["deniedUseCases"] != nil {
		return "has deniedUseCases that is not a list of at least one name"
	}
	limitation := members["purposeLimitation"]
	if limitation != nil && limitation.Kind() != 't' && limitation.Kind() != 'f' {
		return "has purposeLimitation that is neither true nor false"
	}
	p.needsPurpose = limitation.Kind() != 'f'
	return ""
}

func (p *Policy) narrow(skill map[string]jsontext.Value) (problem string) {
	if name, ok := stringOf(skill["name"]); ok {
		p.skill = &name
	}
	if skill["tokenBudget"] == nil {
		return ""
	}
	budget, ok := integerOf(skill["tokenBudget"])
	if !ok {
		return "has a tokenBudget that is not an integer"
	}
	if budget < float64(p.budget) {
		p.budget = int64(max(budget, math.MinInt64))
	}
	return ""
}

func bindingProblem(skill map[string]jsontext.Value) string {
	if problem := unknownMember(skill, "name", "skillRef", "purpose", "model", "tokenBudget"); problem != "" {
		return "the skill " + problem
	}
	if name, _ := stringOf(skill["name"]); skill["name"] != nil && isBlank(name) {
		return "the skill has a name that is blank or not a string"
	}
	if budget, _ := integerOf(skill["tokenBudget"]); budget < 0 {
		return "the skill has a negative tokenBudget"
	}
	return ""
}

func unknownMember(members map[string]jsontext.Value, known ...string) (problem string) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if slices.Contains(known, name) {
			continue
		}
		for _, meant := range known {
			if outlineOf(name).resembles(outlineOf(meant)) {
				return fmt.Sprintf("has the unknown member %.80q; did you mean %q?", name, meant)
			}
		}
		return fmt.Sprintf("has the unknown member %.80q; it may have only %v", name, known)
	}
	return ""
}

// A nameList is a list from a policy, normalised. It is nil if the policy has no such list.
type nameList map[string]outline

func nameListOf(value jsontext.Value) (nameList, bool) {
	var names []string
	// A null in the list reads as an empty string, which is blank.
	if json.Unmarshal(value, &names) != nil || len(names) == 0 || slices.ContainsFunc(names, isBlank) {
		return nil, false
	}
	list := make(nameList, len(names))
	for _, name := range names {
		list[normalise(name)] = outlineOf(name)
	}
	return list, true
}

func (l nameList) has(normalised string) bool {
	_, ok := l[normalised]
	return ok
}

package agentgate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"

	"github.com/fluxseal/fluxseal/reason"
)

// maxComparedPairs bounds the search for lookalikes between a policy's two lists of use cases.
const maxComparedPairs = 1 << 20

// An outline is what a reader notices of a name: its letters and digits, without case or accents.
type outline []rune

func outlineOf(name string) outline {
	var o outline
	for _, r := range norm.NFKD.String(name) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			o = append(o, unicode.ToLower(r))
		}
	}
	return o
}

// resembles reports whether two outlines are the same but for a minority of places at which one has
// an ASCII letter and the other has a letter of another script, such as a Cyrillic а.
func (o outline) resembles(other outline) bool {
	if len(o) != len(other) {
		return false
	}
	swapped := 0
	for i, r := range o {
		if r != other[i] {
			if (r > unicode.MaxASCII) == (other[i] > unicode.MaxASCII) {
				return false
			}
			swapped++
		}
	}
	return 2*swapped < len(o)
}

// deniedLookalike returns a warning if a use case that is not denied resembles one that is.
func (p *Policy) deniedLookalike(useCase string) string {
	if p.deniedUses == nil {
		return ""
	}
	shape, nearest := outlineOf(useCase), ""
	for denied, deniedShape := range p.deniedUses {
		if shape.resembles(deniedShape) {
			nearest = max(nearest, denied)
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("the use case %+.80q is allowed, though it looks like the denied %+.80q", useCase, nearest)
}

func (p *Policy) nameWarnings() (warnings []reason.Finding) {
	warn := func(fix, format string, args ...any) {
		warnings = append(warnings, reason.Finding{Message: fmt.Sprintf(format, args...), Fix: fix})
	}
	const addList = "list the use cases that you mean to allow in allowedUseCases"
	switch {
	case p.allowedUses == nil && p.deniedUses == nil:
		warn(addList, "the agent policy has no allowedUseCases, so it allows every use case")
	case p.allowedUses == nil:
		warn(addList, "the agent policy has no allowedUseCases, so any other spelling of a denied use case is allowed")
	}
	for _, list := range []nameList{p.models, p.allowedUses, p.deniedUses} {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			if strings.ContainsFunc(name, func(r rune) bool { return unicode.In(r, unicode.Cf, unicode.Cc) }) {
				warn("type the name again", "the name %+.80q holds an invisible character, so it will not match what it looks like", name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.allowedUses)) {
		if p.deniedUses.has(name) {
			warn("remove it from one list", "the use case %.80q is both allowed and denied, and the denial wins", name)
		} else if len(p.allowedUses)*len(p.deniedUses) <= maxComparedPairs {
			if lookalike := p.deniedLookalike(name); lookalike != "" {
				warn("spell the two alike, or remove one", "%s", lookalike)
			}
		}
	}
	return warnings
}

// skillWarnings points out what a skill seems to promise and RFC-04 does not enforce.
func (p *Policy) skillWarnings(skill map[string]jsontext.Value) (warnings []reason.Finding) {
	for _, bound := range []struct {
		member, list string
		names        nameList
	}{{"model", "allowedModels", p.models}, {"purpose", "allowedUseCases", p.allowedUses}} {
		name, ok := stringOf(skill[bound.member])
		if ok && (len(bound.names) != 1 || !bound.names.has(normalise(name))) {
			warnings = append(warnings, reason.Finding{
				Message: fmt.Sprintf("the skill's %s %.80q binds nothing: a skill narrows only the token budget", bound.member, name),
				Fix:     "to hold calls to it, narrow the policy's " + bound.list,
			})
		}
	}
	if budget, _ := integerOf(skill["tokenBudget"]); budget > float64(p.budget) {
		warnings = append(warnings, reason.Finding{
			Message: fmt.Sprintf("the skill's tokenBudget is above the policy's, so the policy's %d applies", p.budget),
		})
	}
	return warnings
}

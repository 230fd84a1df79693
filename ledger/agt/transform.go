package agt

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/reason"
)

const targetRoot = "$policy_target"

// A Replacement is the body of a [Transform] verdict. It swaps one value that the target already has.
type Replacement struct {
	// Path is $policy_target followed by any number of .name, [index] and ["name"] steps.
	Path  string         `json:"path"`
	Value jsontext.Value `json:"value"`
}

func parseReplacement(body jsontext.Value) (*Replacement, error) {
	var r Replacement
	if json.Unmarshal(body, &r) != nil {
		return nil, invalidOutput("the transform must be an object with a path and a value")
	}
	if _, err := r.steps(); err != nil {
		return nil, err
	}
	if r.Value == nil {
		return nil, invalidOutput("the transform has no value")
	}
	return &r, nil
}

// Apply returns a copy of target with the replacement made.
func (r *Replacement) Apply(target jsontext.Value) (jsontext.Value, error) {
	steps, err := r.steps()
	if err != nil {
		return nil, err
	}
	replaced, ok := replace(target, steps, r.Value)
	if !ok {
		return nil, reason.Refuse(TransformInvalid, "the policy target has no value at %.200q", r.Path)
	}
	return replaced, nil
}

func (r *Replacement) steps() ([]step, error) {
	root, steps, ok := parsePath(r.Path)
	switch {
	case !ok:
		return nil, invalidOutput("the transform's path %.200q does not parse", r.Path)
	case root != targetRoot:
		return nil, reason.Refuse(TransformTargetForbidden, "the transform's path %.200q is outside %s", r.Path, targetRoot)
	}
	return steps, nil
}

// A step leads to a member of an object or, if isIndex, to an element of an array.
type step struct {
	name    string
	index   uint64
	isIndex bool
}

func parsePath(path string) (root string, steps []step, ok bool) {
	root, rest := cutName(path)
	// A lone "$" is short for $snap.
	ok = slices.Contains([]string{targetRoot, "$snap", "$pi", "$tool", "$"}, root)
	for ok && rest != "" {
		var next step
		next, rest, ok = cutStep(rest)
		steps = append(steps, next)
	}
	return root, steps, ok
}

func cutName(s string) (name, rest string) {
	if end := strings.IndexAny(s, ".[]"); end >= 0 {
		return s[:end], s[end:]
	}
	return s, ""
}

func cutStep(s string) (next step, rest string, ok bool) {
	switch {
	case s[0] == '.':
		next.name, rest = cutName(s[1:])
		return next, rest, next.name != ""
	case strings.HasPrefix(s, `["`):
		dec := jsontext.NewDecoder(strings.NewReader(s[1:]))
		name, err := dec.ReadToken()
		if err != nil {
			return next, "", false
		}
		rest, ok = strings.CutPrefix(s[1+dec.InputOffset():], "]")
		return step{name: name.String()}, rest, ok
	case s[0] == '[':
		digits, rest, closed := strings.Cut(s[1:], "]")
		index, err := strconv.ParseUint(digits, 10, 64)
		return step{index: index, isIndex: true}, rest, closed && err == nil
	}
	return next, "", false
}

func replace(in jsontext.Value, steps []step, value jsontext.Value) (_ jsontext.Value, ok bool) {
	if len(steps) == 0 {
		return value, true
	}
	var container any
	if next := steps[0]; next.isIndex {
		var elements []jsontext.Value
		if json.Unmarshal(in, &elements) == nil && next.index < uint64(len(elements)) {
			elements[next.index], ok = replace(elements[next.index], steps[1:], value)
		}
		container = elements
	} else {
		var members map[string]jsontext.Value
		if json.Unmarshal(in, &members) == nil && members[next.name] != nil {
			members[next.name], ok = replace(members[next.name], steps[1:], value)
		}
		container = members
	}
	if !ok {
		return nil, false
	}
	out, err := json.Marshal(container, json.Deterministic(true))
	return out, err == nil
}

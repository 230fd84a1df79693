package program

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	caidPrefix     = "caid:1:"
	caidSuite      = ":jcs-sha256:"
	caidHashLength = 43
)

// IsCAID reports whether s has the syntax of a canonical action identifier.
func IsCAID(s string) bool {
	rest, ok := strings.CutPrefix(s, caidPrefix)
	actionType, sum, _ := strings.Cut(rest, caidSuite)
	return ok && isActionType(actionType) && len(sum) == caidHashLength && InBase64URL(sum)
}

// isActionType reports whether s is lower-case names and then a version, joined by dots.
func isActionType(s string) bool {
	dot := strings.LastIndexByte(s, '.')
	version := s[dot+1:]
	if dot < 0 || version == "" || version[0] == '0' || !allDigits(version) {
		return false
	}
	for name := range strings.SplitSeq(s[:dot], ".") {
		if name == "" || name[0] < 'a' || strings.TrimLeft(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
			return false
		}
	}
	return true
}

func allDigits(s string) bool { return s != "" && strings.TrimLeft(s, "0123456789") == "" }

// An ActionType defines the fields that make one action differ from another. Other fields are
// allowed, and count too.
type ActionType struct {
	Name     string  `json:"action_type"`
	Required []Field `json:"required_fields"`
	Optional []Field `json:"optional_fields"`
}

// A Field is a member of an action. Its Type is string, amount-string, digest, enum, timestamp,
// integer, boolean, object or array.
type Field struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// registeredTypes are those of the public registry that suit pipelines.
var registeredTypes = []ActionType{
	{"tool.call.1", []Field{{"target", "string"}, {"tool", "string"}, {"args", "object"}}, []Field{{"occurrence_id", "string"}}},
	{"package.publish.1",
		[]Field{{"registry", "string"}, {"package_name", "string"}, {"version", "string"}, {"artifact_digest", "digest"}},
		[]Field{{"dist_tag", "string"}, {"provenance_attached", "boolean"}}},
	{"release.deploy.prod.1",
		[]Field{{"service", "string"}, {"environment", "string"}, {"artifact_digest", "digest"}, {"source_ref", "string"}},
		[]Field{{"rollout_strategy", "enum"}, {"rollback_ref", "string"}}},
}

// ExactAction returns the CAID and digest of an action: a value whose JSON is an object with an
// action_type. That type is one of those given, tool.call.1, package.publish.1 or
// release.deploy.prod.1. A refusal with [ActionInvalid] has a finding for each fault.
func ExactAction(action any, types ...ActionType) (Action, error) {
	var members map[string]any
	canonical, err := strictjson.Canonical(action)
	if err == nil {
		err = json.Unmarshal(canonical, &members)
	}
	if err != nil {
		return Action{}, reason.Refuse(ActionInvalid, "the action is not a JSON object: %w", err)
	}
	name, _ := members["action_type"].(string)
	if !isActionType(name) {
		return Action{}, reason.Refuse(ActionTypeInvalid, "action_type %.80q is not a name and a version, such as tool.call.1", name)
	}
	types = slices.Concat(types, registeredTypes)
	i := slices.IndexFunc(types, func(t ActionType) bool { return t.Name == name })
	if i < 0 {
		return Action{}, reason.Refuse(ActionTypeUnknown, "no definition of the action type %s was given", name)
	}
	if faults := types[i].faults(members); len(faults) > 0 {
		return Action{}, reason.Refuse(ActionInvalid, "the action is not a valid %s: %s", name, faults[0].Message).WithFindings(faults...)
	}
	digest := predicate.DigestOf(canonical)
	caid := caidPrefix + name + caidSuite + base64.RawURLEncoding.EncodeToString(digest[:])
	return Action{Mode: Exact, CAID: caid, Digest: digest}, nil
}

func (t ActionType) faults(members map[string]any) []reason.Finding {
	var faults []reason.Finding
	add := func(format string, args ...any) {
		faults = append(faults, reason.Finding{Message: fmt.Sprintf(format, args...)})
	}
	for _, field := range t.Required {
		if _, ok := members[field.Name]; !ok {
			add("missing_material_field:%s", field.Name)
		}
	}
	for _, field := range slices.Concat(t.Required, t.Optional) {
		value, ok := members[field.Name]
		switch {
		case !ok:
		case !hasType(value, field.Type):
			add("mistyped_field:%s", field.Name)
		case field.Type == "amount-string" && !isAmount(value.(string)):
			add("invalid_amount:%s", field.Name)
		}
	}
	if !onlyIntegers(members) {
		add("unsupported_number")
	}
	return faults
}

func hasType(value any, fieldType string) bool {
	switch value := value.(type) {
	case string:
		switch fieldType {
		case "digest":
			_, err := predicate.ParseDigest(value)
			return err == nil
		case "timestamp":
			_, err := ParseProgramTime(value)
			return err == nil
		}
		return fieldType == "string" || fieldType == "enum" || fieldType == "amount-string"
	case float64:
		return fieldType == "integer" && onlyIntegers(value)
	case bool:
		return fieldType == "boolean"
	case map[string]any:
		return fieldType == "object"
	case []any:
		return fieldType == "array"
	}
	return false
}

func isAmount(s string) bool {
	whole, decimals, hasPoint := strings.Cut(strings.TrimPrefix(s, "-"), ".")
	return allDigits(whole) && (whole == "0" || whole[0] != '0') && (!hasPoint || allDigits(decimals))
}

func onlyIntegers(value any) bool {
	switch value := value.(type) {
	case float64:
		return -MaxInteger <= value && value <= MaxInteger && value == float64(int64(value))
	case []any:
		return !slices.ContainsFunc(value, func(item any) bool { return !onlyIntegers(item) })
	case map[string]any:
		for _, member := range value {
			if !onlyIntegers(member) {
				return false
			}
		}
	}
	return true
}

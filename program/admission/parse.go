package admission

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxSnapshotSize is the most bytes that [ParseForm] reads.
const MaxSnapshotSize = 2 << 20

// ParseForm reads a snapshot made elsewhere. It returns a [*Snapshot] for the sealed form, which is
// {"body", "snapshot_digest"}, and a normalised [*Body] for the bare members. Both are closed at
// every level: an unknown, repeated or missing member is refused.
func ParseForm(data []byte) (Form, error) {
	if len(data) > MaxSnapshotSize {
		return nil, reason.Refuse(reason.LimitExceeded, "the admission snapshot holds %d bytes; the limit is %d MiB", len(data), MaxSnapshotSize>>20)
	}
	data, err := text.Decode(data)
	var members map[string]any
	if err == nil {
		err = json.Unmarshal(data, &members)
	}
	if err != nil {
		return nil, reason.Refuse(InvalidSnapshot, "the admission snapshot is not a JSON object: %v", err)
	}
	stated, sealed := members["snapshot_digest"]
	if sealed {
		inner, ok := members["body"].(map[string]any)
		if !ok || len(members) != 2 {
			return nil, reason.Refuse(InvalidSnapshot, "a sealed admission snapshot has exactly the members body and snapshot_digest")
		}
		members = inner
	}
	body, err := parseBody(members)
	if err != nil {
		return nil, err
	}
	if !sealed {
		return body, nil
	}
	snapshot := sealNormal(body)
	if stated != snapshot.digest.String() {
		return nil, reason.Refuse(SnapshotDigestMismatch, "the admission snapshot's body has the digest %s, which is not its snapshot_digest", snapshot.digest).
			WithHint("it was changed after it was sealed; get it again from whoever made it")
	}
	return snapshot, nil
}

func parseBody(members map[string]any) (*Body, error) {
	// The canonical form spells 2.0 and 2e1 as the integers that they are.
	canonical, err := strictjson.Canonical(members)
	body := new(Body)
	if err == nil {
		err = strictjson.Unmarshal(canonical, body)
	}
	if err != nil {
		return nil, wrongShape(err)
	}
	// Decoding takes an absent or null member for a zero, so compare with what the body now holds.
	var decoded map[string]any
	if err := json.Unmarshal(marshal(body), &decoded); err != nil {
		return nil, err
	}
	for _, optional := range []string{"@version", "supersedes_admission_id", "remedy_for"} {
		if _, given := members[optional]; !given {
			delete(decoded, optional)
		}
	}
	if at, found := firstAbsent("", members, decoded); found {
		return nil, reason.Refuse(codeAt(at.Parent()), "invalid admission: %s is missing or null", at)
	}
	if members["@version"] == "" {
		return nil, reason.Refuse(InvalidSnapshot, "invalid admission: @version is empty; it must be %s", SnapshotFormat)
	}
	return body, body.normalize()
}

// firstAbsent finds a value that decoding made up, or a null that it dropped.
func firstAbsent(at jsontext.Pointer, given, decoded any) (jsontext.Pointer, bool) {
	if given == nil {
		return at, decoded != nil
	}
	switch decoded := decoded.(type) {
	case map[string]any:
		members, _ := given.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if _, kept := decoded[name]; !kept {
				return at.AppendToken(name), true
			}
		}
		for _, name := range slices.Sorted(maps.Keys(decoded)) {
			if inner, found := firstAbsent(at.AppendToken(name), members[name], decoded[name]); found {
				return inner, true
			}
		}
	case []any:
		items, _ := given.([]any)
		for i, item := range items {
			if inner, found := firstAbsent(at.AppendToken(strconv.Itoa(i)), item, decoded[i]); found {
				return inner, true
			}
		}
	}
	return "", false
}

func wrongShape(err error) error {
	fault, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return reason.Refuse(InvalidSnapshot, "invalid admission: %v", err)
	}
	at := fault.JSONPointer
	code, rule := codeAt(at), "has the wrong type"
	switch {
	case errors.Is(err, json.ErrUnknownName):
		code, rule = codeAt(at.Parent()), "is not a member of a snapshot"
	case fault.GoType == reflect.TypeFor[predicate.Digest]():
		code, rule = InvalidDigest, "must be sha256: and 64 lower-case hex digits"
	case fault.GoType == reflect.TypeFor[program.Time]():
		code, rule = InvalidInstant, "must be a real time in the form 2027-01-31T09:30:00Z"
	case fault.GoType == reflect.TypeFor[int64]():
		code, rule = InvalidInteger, "must be a whole number, at most 2^53-1"
	case at.LastToken() == "caid":
		code = InvalidCAID
	case fault.GoType == reflect.TypeFor[string]() && at != "/@version":
		code = InvalidIdentifier
	}
	return reason.Refuse(code, "invalid admission: %.120s %s", at, rule)
}

// codeAt returns the code for a fault in the shape of the value at a place.
func codeAt(at jsontext.Pointer) reason.Code {
	member, _, inside := strings.Cut(strings.TrimPrefix(string(at), "/"), "/")
	switch member {
	case "inputs":
		if inside {
			return InvalidInput
		}
		return InvalidInputs
	case "resource_reservations":
		if inside {
			return InvalidResource
		}
		return InvalidResources
	case "test_result_payload_digests", "agent_evaluation_evidence_payload_digests":
		return InvalidDigestList
	case "qualification_status":
		return InvalidStatusBinding
	case "candidate_custody":
		return InvalidCustody
	case "provider":
		return InvalidProvider
	case "remedy_for":
		return InvalidRelation
	}
	return InvalidSnapshot
}

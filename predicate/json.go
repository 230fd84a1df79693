package predicate

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/text"
)

// encode writes a claim in the reference's layout. Members come out as they are declared, so every
// struct that it reaches declares them in code-point order.
func encode(claim any) ([]byte, error) {
	// No claim can repeat a name, and looking for one is most of the work on a long manifest.
	data, err := json.Marshal(claim, jsontext.WithIndent("  "), jsontext.AllowDuplicateNames(true))
	if err != nil {
		return nil, err
	}
	return append(text.ASCIIJSON(data), '\n'), nil
}

// decode reads a claim, and makes sure that the Go value says exactly what the JSON does.
// Decoding alone would take null or a missing member for a zero.
func decode(data []byte, claim any) error {
	if bytes.HasPrefix(data, []byte("\ufeff")) {
		return errors.New("it starts with a byte order mark, so an editor has changed its bytes")
	}
	if err := checkLengths(data); err != nil {
		return err
	}
	if err := strictjson.Unmarshal(data, claim); err != nil {
		return err
	}
	understood, err := encode(claim)
	if err != nil {
		return err
	}
	if member := firstDifference(data, understood); member != "" {
		return fmt.Errorf("%s is missing, null or empty", member)
	}
	return nil
}

// checkLengths refuses a list with more items than a claim of this size could spell out.
func checkLengths(data []byte) error {
	const shortList, shortestItem = 1024, len(`{"credibility":1,"grade":"A","playbackId":"a"}`)
	return strictjson.CheckLengths(data, shortList+len(data)/shortestItem)
}

// difference names the first member in which two claims differ as JSON values, or returns "".
func difference(a, b any) (string, error) {
	left, leftErr := json.Marshal(a)
	right, rightErr := json.Marshal(b)
	return firstDifference(left, right), errors.Join(leftErr, rightErr)
}

func firstDifference(a, b jsontext.Value) string {
	if sameValue(a, b) {
		return ""
	}
	return differingPath(a, b, "")
}

// differingPath descends from path, where a and b differ, for as long as both are objects.
func differingPath(a, b jsontext.Value, path jsontext.Pointer) string {
	var left, right map[string]jsontext.Value
	if json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && left != nil && right != nil {
		names := slices.AppendSeq(slices.Collect(maps.Keys(left)), maps.Keys(right))
		slices.Sort(names)
		for _, name := range names {
			if !sameValue(left[name], right[name]) {
				return differingPath(left[name], right[name], path.AppendToken(name))
			}
		}
	}
	if path == "" {
		return "the document"
	}
	return string(path[1:])
}

func sameValue(a, b jsontext.Value) bool {
	if bytes.Equal(a, b) {
		return true
	}
	a, b = a.Clone(), b.Clone()
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}

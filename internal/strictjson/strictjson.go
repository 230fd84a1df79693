// Package strictjson reads JSON that has one meaning, and writes it in canonical form.
package strictjson

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Unmarshal decodes a closed shape: an unknown or repeated member, a name in another case and
// invalid UTF-8 are all errors.
func Unmarshal(data []byte, into any) error {
	return json.Unmarshal(data, into, json.RejectUnknownMembers(true))
}

// Canonical returns the RFC 8785 form of a value.
func Canonical(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	err = (*jsontext.Value)(&data).Canonicalize()
	return data, err
}

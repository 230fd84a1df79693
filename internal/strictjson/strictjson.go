// Package strictjson reads JSON that has one meaning, and writes it in canonical form.
package strictjson

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Unmarshal decodes a closed shape: an unknown or repeated member, a name in another case and
// invalid UTF-8 are all errors.
func Unmarshal(data []byte, into any) error {
	return json.Unmarshal(data, into, json.RejectUnknownMembers(true))
}

// CheckLengths fails if a list or an object in data has more than limit items. Decoding turns the
// three bytes of "{}," into a hundred, so outside input is checked first. Bad syntax is left to the decoder.
func CheckLengths(data []byte, limit int) error {
	if bytes.Count(data, []byte(",")) < limit {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for _, err := decoder.ReadToken(); err == nil; _, err = decoder.ReadToken() {
		kind, length := decoder.StackIndex(decoder.StackDepth())
		if kind == '{' {
			length /= 2 // Names and values count separately.
		}
		if length > int64(limit) {
			return fmt.Errorf("a list or object in it has more than %d items", limit)
		}
	}
	return nil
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

package flux

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	newLockfile   = "# Written by 'fluxseal lock'.\nlockVersion: 1\n"
	byteOrderMark = "\uFEFF"
)

// Relock returns a lockfile that pins the modules, given the present one, which may be empty.
// Comments, other members and unused entries stay; if they cannot, it refuses. A lockfile that is
// right already is returned as it is.
func Relock(present []byte, modules []Pin) ([]byte, error) {
	documents, err := ParseFile(LockName, present)
	if err != nil {
		return nil, reason.Of(err).WithHint("mend it, or delete it and lock again")
	}
	if len(documents) == 0 {
		return Relock(startLockfile(present), modules)
	}
	entries := membersByName(documents[0].Get("modules"))
	stale := slices.DeleteFunc(slices.Clone(modules), func(m Pin) bool {
		return entries[m.ID].Get("version").Str() == m.Version && entries[m.ID].Get("digest").Str() == m.Digest.String()
	})
	if len(stale) == 0 {
		return present, nil
	}

	source := bytes.ReplaceAll(bytes.TrimPrefix(present, []byte(byteOrderMark)), []byte("\r\n"), []byte("\n"))
	edited, err := editLockfile(source, stale)
	if err != nil || bytes.Count(edited, []byte("#")) < bytes.Count(source, []byte("#")) || !onlyPinsDiffer(documents, edited, stale) {
		var byHand []reason.Finding
		for _, m := range stale {
			byHand = append(byHand, reason.Finding{
				File: LockName, Line: entries[m.ID].Line(), Message: fmt.Sprintf("the entry for %q is missing or out of date", m.ID),
				Fix: fmt.Sprintf("under modules, write %q: {version: %s, digest: %q}", m.ID, m.Version, m.Digest),
			})
		}
		return nil, reason.Refuse(InvalidDocuments, "%s cannot be updated without changing something else in it", LockName).
			WithFindings(byHand...).WithHint("edit it by hand, or delete it and lock again")
	}
	if bytes.Contains(present, []byte("\r\n")) {
		edited = bytes.ReplaceAll(edited, []byte("\n"), []byte("\r\n"))
	}
	if bytes.HasPrefix(present, []byte(byteOrderMark)) {
		edited = append([]byte(byteOrderMark), edited...)
	}
	return edited, nil
}

// startLockfile adds a first document to a file that holds at most comments and empty documents.
func startLockfile(present []byte) []byte {
	if len(present) == 0 {
		return []byte(newLockfile)
	}
	return slices.Concat(bytes.TrimRight(present, "\r\n"), []byte("\n---\n"+newLockfile))
}

// editLockfile sets the pins in the first document that is not null.
func editLockfile(source []byte, pins []Pin) ([]byte, error) {
	var out bytes.Buffer
	decoder, encoder := yaml.NewDecoder(bytes.NewReader(source)), yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode && pins != nil {
			modules := editorOf(editorOf(root).member("modules", yaml.MappingNode))
			for _, pin := range pins {
				entry := editorOf(modules.member(pin.ID, yaml.MappingNode))
				entry.member("version", yaml.ScalarNode).SetString(pin.Version)
				entry.member("digest", yaml.ScalarNode).SetString(pin.Digest.String())
			}
			pins = nil
		}
		untagMergeKeys(&document)
		if err := encoder.Encode(&document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// An editor changes the members of one mapping.
type editor struct {
	mapping *yaml.Node
	values  map[string]*yaml.Node
}

func editorOf(mapping *yaml.Node) editor {
	e := editor{mapping, map[string]*yaml.Node{}}
	for i := 0; i < len(mapping.Content); i += 2 {
		e.values[mapping.Content[i].Value] = mapping.Content[i+1]
	}
	return e
}

// member returns the value of a member, which is added or emptied if it is not of the given kind.
func (e editor) member(name string, kind yaml.Kind) *yaml.Node {
	value := e.values[name]
	if value == nil {
		key := &yaml.Node{Kind: yaml.ScalarNode, Value: name}
		if plain, err := ParseFile(LockName, []byte(name)); err != nil || len(plain) != 1 || plain[0].Str() != name {
			key.Style = yaml.DoubleQuotedStyle // An id such as "no" or "1.0" must stay text.
		}
		value = new(yaml.Node)
		e.mapping.Content = append(e.mapping.Content, key, value)
	}
	if value.Kind != kind {
		*value = yaml.Node{Kind: kind, HeadComment: value.HeadComment, FootComment: value.FootComment, LineComment: value.LineComment}
	}
	return value
}

// untagMergeKeys stops the encoder from spelling out a !!merge tag, which FLUX refuses.
func untagMergeKeys(n *yaml.Node) {
	if n.Tag == "!!merge" {
		n.Tag = ""
	}
	for _, child := range n.Content {
		untagMergeKeys(child)
	}
}

// onlyPinsDiffer reports whether the edited file reads as the documents did, but for the pins.
// The editing library reads YAML 1.2, so its work is checked in the dialect that counts.
func onlyPinsDiffer(documents []yaml11.Node, edited []byte, pins []Pin) bool {
	reread, err := ParseFile(LockName, edited)
	sameJSON := func(a, b yaml11.Node) bool { return bytes.Equal(a.JSON(), b.JSON()) }
	if err != nil || len(reread) == 0 || !slices.EqualFunc(documents[1:], reread[1:], sameJSON) {
		return false
	}
	var want, got map[string]any
	if json.Unmarshal(documents[0].JSON(), &want) != nil || json.Unmarshal(reread[0].JSON(), &got) != nil {
		return false
	}
	if want["modules"] == nil {
		want["modules"] = map[string]any{}
	}
	modules, ok := want["modules"].(map[string]any)
	if !ok {
		return false
	}
	for _, pin := range pins {
		entry, ok := modules[pin.ID].(map[string]any)
		if !ok {
			entry = map[string]any{}
		}
		entry["version"], entry["digest"], modules[pin.ID] = pin.Version, pin.Digest.String(), entry
	}
	return reflect.DeepEqual(want, got)
}

package yaml11

import (
	"math"
	"slices"
)

// A keyIdentity is equal for keys that the reference takes for one: 1, 1.0 and true are one key.
type keyIdentity struct {
	kind   Kind
	text   string
	number float64
}

func identityOf(key *Node) keyIdentity {
	switch {
	case key.kind == String:
		return keyIdentity{kind: String, text: key.Text}
	case key.kind == Null:
		return keyIdentity{}
	case math.Abs(key.Number) > maxSafeInteger:
		return keyIdentity{kind: Int, text: string(key.exact().Bytes()), number: key.Number}
	default:
		return keyIdentity{kind: Int, number: key.Number}
	}
}

// A memberSet gathers keys and values. Most mappings are small, so it builds an index only when needed.
type memberSet struct {
	pairs []Node
	index map[keyIdentity]int
}

// add appends a member, unless its key is there already: then it returns that key.
func (m *memberSet) add(key, value *Node) *Node {
	const searchable = 24
	if m.index == nil && (key.kind != String || len(m.pairs) > searchable) {
		m.index = map[keyIdentity]int{}
		for i := 0; i < len(m.pairs); i += 2 {
			m.index[identityOf(&m.pairs[i])] = i
		}
	}
	if m.index != nil {
		identity := identityOf(key)
		if i, found := m.index[identity]; found {
			return &m.pairs[i]
		}
		m.index[identity] = len(m.pairs)
	} else {
		for i := 0; i < len(m.pairs); i += 2 {
			if m.pairs[i].Text == key.Text {
				return &m.pairs[i]
			}
		}
	}
	m.pairs = append(m.pairs, *key, *value)
	return nil
}

// members checks the keys of a mapping as written and applies its merges, reusing written.
// It also returns the height of what was merged, which counts even where it is overridden.
func (p *parser) members(written []Node) (pairs []Node, mergedHeight uint8) {
	set := memberSet{pairs: written[:0]}
	var merges []Node
	for i := 0; i < len(written); i += 2 {
		key, value := &written[i], &written[i+1]
		switch {
		case key.operator == '<':
			merges = append(merges, *value)
			continue
		case key.kind == List || key.kind == Mapping:
			fail(key.Line(), "put the key, or a value such as {{name}}, in quotes", "%s cannot be a key", key.kind)
		case key.kind != String:
			p.note(&p.file.Warnings, key.Line(), "put the key in quotes",
				"the key %s is read as %s, not as text, so the document has no content digest", key, key.kind)
		}
		if first := set.add(key, value); first != nil {
			p.note(&p.file.Errors, key.Line(), "keep one of them", "duplicate key %s: the same key is on line %d", key, first.line)
		}
	}
	// The first to be added wins: the mapping's own keys, then the later merge key, then the earlier item.
	for _, merge := range slices.Backward(merges) {
		for _, source := range p.mergeSourcesOf(merge) {
			mergedHeight = max(mergedHeight, source.height-1)
			for key, value := range source.Members() {
				set.add(key, value)
			}
		}
	}
	return set.pairs, mergedHeight
}

// mergeSourcesOf returns the mappings that a merge key names, and leaves only their contents counted.
func (p *parser) mergeSourcesOf(merge Node) []Node {
	sources := []Node{merge}
	if merge.kind == List {
		sources = merge.children
		p.values--
	}
	p.values -= 1 + len(sources)
	p.characters -= len("<<")
	if p.mergeSources += len(sources); p.mergeSources > maxMergeSources {
		fail(merge.Line(), "use fewer merge keys", "the merge keys of the document name more than %d mappings", maxMergeSources)
	}
	work := len(sources)
	for _, source := range sources {
		if source.kind != Mapping {
			fail(source.Line(), "merge a mapping or a list of mappings, or quote the key", "<< cannot merge %s", source.kind)
		}
		work += len(source.children)
	}
	// Unlike an alias, a merge copies, and nested merges copy the same members again and again.
	p.budget.copies.Add(int64(work))
	p.checkBudget(merge.Line())
	return sources
}

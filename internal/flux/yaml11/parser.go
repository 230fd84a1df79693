package yaml11

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fluxseal/fluxseal/reason"
)

// A parser builds documents from tokens, and counts what they expand to as it goes.
type parser struct {
	scanner
	name   string
	budget *Budget
	file   File
	// stack holds the children of the collections that are still open.
	stack   []Node
	nesting int
	perDocument
}

type perDocument struct {
	size
	anchors map[string]*anchored
	// handles holds the prefixes that %TAG directives declare.
	handles      map[string]string
	mergeSources int
}

type size struct{ values, characters int }

type anchored struct {
	node Node
	size
	complete bool
}

const fixIndentation = "check the indentation and the quotes on this line and the one before"

func (p *parser) stream() {
	for first := true; ; first = false {
		if !first && p.skip(documentEnd) {
			continue
		}
		if p.peek() == endOfFile {
			return
		}
		marked := p.peek() == directive || p.peek() == documentStart
		if !first && !marked {
			p.unexpected("--- before another document", fixIndentation)
		}
		if p.directives(); marked && !p.skip(documentStart) {
			p.unexpected("--- after a directive", "add a line that holds only ---")
		}
		var root Node
		if !marked || !p.nextIs(directive, documentStart, documentEnd, endOfFile) {
			root = p.asValue(p.node(false))
		}
		p.checkSize(root.Line(), 1)
		if root.kind != Null {
			p.file.Documents = append(p.file.Documents, root)
			p.budget.documents.Add(1)
		}
		p.spend()
		p.checkBudget(root.Line())
	}
}

func (p *parser) checkBudget(line int) {
	if p.budget.Exceeded() {
		fail(line, "use fewer aliases and merges, or move data to payload files", "%s", p.budget.Excess())
	}
}

// spend charges the document to the budget, and forgets it.
func (p *parser) spend() {
	p.budget.values.Add(int64(min(p.values, maxValues)))
	p.budget.characters.Add(int64(min(p.characters, maxCharacters)))
	p.perDocument = perDocument{}
}

func (p *parser) nextIs(kinds ...tokenKind) bool { return slices.Contains(kinds, p.peek()) }

func (p *parser) unexpected(want, fix string) {
	fail(p.nextLine(), fix, "expected %s, found %s", want, p.peek())
}

// note adds an error or warning that does not stop the reading.
func (p *parser) note(to *[]reason.Finding, line int, fix, format string, args ...any) {
	if len(*to) < maxFindings {
		*to = append(*to, reason.Finding{File: p.name, Line: line, Message: fmt.Sprintf(format, args...), Fix: fix})
	}
}

// grow counts values and characters. A merge gives some back later, so the bounds are doubled until
// the document ends.
func (p *parser) grow(line int, by size) {
	p.values += by.values
	p.characters += by.characters
	p.checkSize(line, 2)
}

func (p *parser) checkSize(line, slack int) {
	const fix = "use fewer aliases, or move the data to a payload file"
	if p.values > slack*maxValues {
		fail(line, fix, "the document expands to more than %d values", maxValues)
	}
	if p.characters > slack*maxCharacters {
		fail(line, fix, "the document expands to more than %d characters", maxCharacters)
	}
}

func tooDeep(line int) {
	fail(line, "flatten it, or move the data to a payload file", "the document is nested more than %d levels deep", maxDepth)
}

// node reads a value with its anchor and tag. Under a key, a list needs no indentation of its own.
func (p *parser) node(underKey bool) Node {
	line := p.nextLine()
	var name, tagName string
	for {
		switch next := p.peek(); {
		case next == alias && name == "" && tagName == "":
			return p.alias(line)
		case next == anchor && name == "":
			name = p.take()
		case next == tag && tagName == "":
			tagName = p.resolveTag(line, p.take())
		case name == "":
			return p.content(line, tagName, tagName != "", underKey)
		default:
			return p.anchoredContent(line, name, tagName, underKey)
		}
	}
}

func (p *parser) anchoredContent(line int, name, tagName string, underKey bool) Node {
	if p.anchors[name] != nil {
		fail(line, "give each anchor its own name", "the anchor &%s is defined twice", Shorten(name))
	}
	if p.anchors == nil {
		p.anchors = map[string]*anchored{}
	}
	target, before := new(anchored), p.size
	p.anchors[name] = target
	node := p.content(line, tagName, true, underKey)
	*target = anchored{node, size{p.values - before.values, p.characters - before.characters}, true}
	return node
}

func (p *parser) alias(line int) Node {
	name := p.take()
	target := p.anchors[name]
	if target == nil {
		fail(line, "define the anchor earlier in the same document, or quote the value", "the alias *%s has no anchor", Shorten(name))
	}
	if !target.complete {
		fail(line, "remove the alias", "the alias *%s lies inside its own anchor", Shorten(name))
	}
	p.grow(line, target.size)
	node := target.node
	node.line = int32(line)
	return node
}

func (p *parser) content(line int, tagName string, mayBeEmpty, underKey bool) Node {
	switch next := p.peek(); {
	case next == plainScalar || next == quotedScalar:
		return p.scalar(line, p.take(), tagName, next == plainScalar)
	case next == blockMappingStart:
		return p.collection(line, Mapping, tagName, p.blockMapping)
	case next == flowMappingStart:
		return p.collection(line, Mapping, tagName, p.flowMapping)
	case next == blockListStart:
		return p.collection(line, List, tagName, p.blockList)
	case next == dash && underKey:
		return p.collection(line, List, tagName, p.blockItems)
	case next == flowListStart:
		return p.collection(line, List, tagName, p.flowList)
	case !mayBeEmpty:
		p.unexpected("a value", "look for a stray comma or an unclosed bracket, or put the value in quotes")
	}
	return p.scalar(line, "", tagName, true)
}

func (p *parser) scalar(line int, text, tagName string, plain bool) Node {
	p.grow(line, size{1, utf8.RuneCountInString(text)})
	n := Node{Text: text, kind: String, line: int32(line), height: 1}
	switch {
	case tagName == "!" && (strings.HasSuffix(text, "\n") || text == "!" || text == "&" || text == "*"):
		// No plain scalar is spelled so, and the reference does not always take it for text.
		fail(line, "remove the tag", "the tag ! does not fit %q", Shorten(text))
	case tagName == "!" || tagName == "" && plain:
		p.typeByText(&n)
	case tagName != "":
		typeByTag(&n, tagName)
	}
	return n
}

// collection makes a list or mapping of the children that read puts on the stack.
func (p *parser) collection(line int, kind Kind, tagName string, read func()) Node {
	if tagName != "" && tagName != "!" && kindOfTag(line, tagName) != kind {
		fail(line, "remove the tag", "the tag %s does not fit %s", shortTag(tagName), kind)
	}
	if p.nesting++; p.nesting > maxNesting {
		tooDeep(line)
	}
	p.grow(line, size{values: 1})
	base := len(p.stack)
	read()
	n, children := Node{kind: kind, line: int32(line)}, p.stack[base:]
	if kind == Mapping {
		children, n.height = p.members(children)
	}
	for i := range children {
		n.height = max(n.height, children[i].height)
	}
	n.children = append([]Node(nil), children...) // Unlike a clone, an empty copy does not keep the stack alive.
	if n.height++; n.height > maxDepth {
		for len(n.children) > 0 {
			n = slices.MaxFunc(n.children, func(a, b Node) int { return int(a.height) - int(b.height) })
		}
		tooDeep(n.Line())
	}
	p.stack = p.stack[:base]
	p.nesting--
	return n
}

// optional reads a node, or gives null if one of the tokens that end it comes first.
func (p *parser) optional(line int, underKey bool, ends ...tokenKind) Node {
	if p.nextIs(ends...) {
		return p.scalar(line, "", "", true)
	}
	return p.node(underKey)
}

func (p *parser) asValue(n Node) Node {
	if n.operator != 0 {
		fail(n.Line(), "put it in quotes", "an unquoted %s cannot be a value", n.Text)
	}
	return n
}

func (p *parser) push(n Node) { p.stack = append(p.stack, n) }

func (p *parser) blockList() {
	p.take()
	if p.blockItems(); !p.skip(blockEnd) {
		p.unexpected("a list item", fixIndentation)
	}
}

func (p *parser) blockItems() {
	for line := p.nextLine(); p.skip(dash); line = p.nextLine() {
		p.push(p.asValue(p.optional(line, false, dash, keyMark, colon, blockEnd)))
	}
}

func (p *parser) blockMapping() {
	for p.take(); !p.skip(blockEnd); {
		if p.peek() != keyMark {
			p.unexpected("a key in line with those above", fixIndentation)
		}
		p.pair(true, keyMark, blockEnd)
	}
}

// pair reads a key and its value, either of which may be left out before one of the two ends.
func (p *parser) pair(inBlock bool, end, otherEnd tokenKind) {
	line := p.nextLine()
	p.take()
	p.push(p.optional(line, inBlock, colon, end, otherEnd))
	if p.skip(colon) {
		p.push(p.asValue(p.optional(line, inBlock, colon, end, otherEnd)))
	} else {
		p.push(p.scalar(line, "", "", true))
	}
}

func (p *parser) flowList() {
	p.flowEntries(flowListEnd, func() {
		if p.peek() == keyMark {
			p.push(p.collection(p.nextLine(), Mapping, "", func() { p.pair(false, comma, flowListEnd) }))
		} else {
			p.push(p.asValue(p.node(false)))
		}
	})
}

func (p *parser) flowMapping() {
	p.flowEntries(flowMappingEnd, func() {
		if line := p.nextLine(); p.peek() == keyMark {
			p.pair(false, comma, flowMappingEnd)
		} else {
			p.push(p.node(false))
			p.push(p.scalar(line, "", "", true))
		}
	})
}

func (p *parser) flowEntries(end tokenKind, entry func()) {
	opened := p.nextLine()
	for p.take(); !p.skip(end); {
		if entry(); !p.skip(comma) && p.peek() != end {
			p.unexpected("a comma or "+end.String(),
				fmt.Sprintf("close the bracket of line %d, or quote a value that holds one of ? : , [ ] { }", opened))
		}
	}
}

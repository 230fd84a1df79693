package yaml11

import (
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endOfFile tokenKind = iota
	directive
	documentStart
	documentEnd
	blockListStart
	blockMappingStart
	blockEnd
	flowListStart
	flowListEnd
	flowMappingStart
	flowMappingEnd
	comma
	dash
	keyMark
	colon
	alias
	anchor
	tag
	plainScalar
	quotedScalar // Block scalars too: both are always text.
)

func (k tokenKind) String() string {
	return [...]string{
		"the end of the file", "a % directive", "---", "...", "a list item", "a key", "a line indented less",
		"[", "]", "{", "}", "a comma", "a list item", "a key", "a colon", "an alias", "an anchor", "a tag", "a value", "a value",
	}[k]
}

type token struct {
	text string
	line int
	// flowLevel is the number of brackets open at the token.
	flowLevel int
	kind      tokenKind
	// A later colon shows that the token starts a key, and perhaps a block mapping.
	startsKey, startsMapping bool
}

// A candidate is a token that will start a key if a colon follows on its line.
type candidate struct {
	live bool
	// required is set where nothing but a key can stand.
	required                 bool
	token, pos, line, column int
}

// maxKeyLength is how far YAML looks for the colon of a key, in characters.
const maxKeyLength = 1024

// A scanner splits text into tokens, and turns indentation into the starts and ends of blocks.
type scanner struct {
	src                  string
	pos, line, lineStart int

	// queue[head:] is scanned but not yet taken.
	queue []token
	head  int

	// indent is the column of the innermost block, and indents holds those around it.
	indent  int
	indents []int
	// candidates has one entry for the block context and one for each open bracket.
	candidates []candidate
	keyAllowed bool
}

// peek returns the kind of the next token.
func (s *scanner) peek() tokenKind {
	for s.head == len(s.queue) || s.undecided() {
		s.scan()
	}
	switch next := &s.queue[s.head]; {
	case next.startsMapping:
		return blockMappingStart
	case next.startsKey:
		return keyMark
	default:
		return next.kind
	}
}

// take moves past the token that peek saw, and returns its text.
func (s *scanner) take() string {
	switch next := &s.queue[s.head]; {
	case next.startsMapping:
		next.startsMapping = false
	case next.startsKey:
		next.startsKey = false
	default:
		if s.head++; s.head == len(s.queue) {
			s.head, s.queue = 0, s.queue[:0]
		}
		return next.text
	}
	return ""
}

// skip takes the next token if it is of the given kind.
func (s *scanner) skip(kind tokenKind) bool {
	if s.peek() != kind {
		return false
	}
	s.take()
	return true
}

// nextLine returns the line of the next token.
func (s *scanner) nextLine() int {
	s.peek()
	return s.queue[s.head].line
}

// undecided reports whether the next token may yet turn out to start a key.
func (s *scanner) undecided() bool {
	level := s.queue[s.head].flowLevel
	if level >= len(s.candidates) {
		return false
	}
	c := &s.candidates[level]
	return c.live && c.token == s.head && s.inReach(c)
}

// inReach reports whether a colon here would still belong to the candidate, and drops it if not.
func (s *scanner) inReach(c *candidate) bool {
	if c.line != s.line || s.pos-c.pos > maxKeyLength && utf8.RuneCountInString(s.src[c.pos:s.pos]) > maxKeyLength {
		c.drop()
	}
	return c.live
}

func (c *candidate) drop() {
	if c.live && c.required {
		fail(c.line, `write "key: value" with a space after the colon, or indent the line if it continues a value`, "expected a key and a colon")
	}
	c.live = false
}

func (s *scanner) candidate() *candidate { return &s.candidates[len(s.candidates)-1] }

func (s *scanner) inFlow() bool { return len(s.candidates) > 1 }

func (s *scanner) column() int { return s.pos - s.lineStart }

// at returns the byte that lies ahead by n, or 0 past the end.
func (s *scanner) at(n int) byte {
	if s.pos+n < len(s.src) {
		return s.src[s.pos+n]
	}
	return 0
}

func isBlank(b byte) bool { return b <= ' ' }

func (s *scanner) newLine() {
	s.pos++
	s.line++
	s.lineStart = s.pos
}

// span moves past the bytes that satisfy ok, and returns them.
func (s *scanner) span(ok func(byte) bool) string {
	start := s.pos
	for s.pos < len(s.src) && ok(s.src[s.pos]) {
		s.pos++
	}
	return s.src[start:s.pos]
}

func (s *scanner) skipSpaces() { s.span(func(b byte) bool { return b == ' ' }) }

func (s *scanner) restOfLine() string { return s.span(func(b byte) bool { return b != '\n' }) }

// skipComment moves past spaces and a comment, up to the end of the line.
func (s *scanner) skipComment() {
	if s.skipSpaces(); s.at(0) == '#' {
		s.restOfLine()
	}
}

func (s *scanner) atDocumentMark() bool {
	rest := s.src[s.pos:]
	return s.column() == 0 && (strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...")) && isBlank(s.at(3))
}

func (s *scanner) emit(kind tokenKind, line int, text string) {
	s.queue = append(s.queue, token{kind: kind, line: line, text: text, flowLevel: len(s.candidates) - 1})
}

// scan queues at least one more token.
func (s *scanner) scan() {
	for s.skipComment(); s.at(0) == '\n'; s.skipComment() {
		s.newLine()
		s.keyAllowed = s.keyAllowed || !s.inFlow()
	}
	s.closeBlocks(s.column())

	line, b := s.line, s.at(0)
	switch {
	case b == 0:
		s.boundary(endOfFile, "")
	case b == '%' && s.column() == 0:
		s.boundary(directive, s.restOfLine())
	case b == '-' && s.atDocumentMark():
		s.pos += 3
		s.boundary(documentStart, "")
	case b == '.' && s.atDocumentMark():
		s.pos += 3
		s.boundary(documentEnd, "")
	case b == '[':
		s.openBracket(flowListStart)
	case b == '{':
		s.openBracket(flowMappingStart)
	case b == ']':
		s.closeBracket(flowListEnd)
	case b == '}':
		s.closeBracket(flowMappingEnd)
	case b == ',':
		s.indicator(comma, true)
	case b == '-' && isBlank(s.at(1)):
		s.blockIndicator(blockListStart, "start the list on a line of its own, or quote the value")
		s.indicator(dash, true)
	case b == '?' && (s.inFlow() || isBlank(s.at(1))):
		s.blockIndicator(blockMappingStart, "quote the value")
		s.indicator(keyMark, !s.inFlow())
	case b == ':' && (s.inFlow() || isBlank(s.at(1))):
		s.scanColon()
	case (b == '|' || b == '>') && !s.inFlow():
		s.candidate().drop()
		s.keyAllowed = true
		s.emit(quotedScalar, line, s.blockScalar())
	default:
		s.scanContent(b)
	}
}

// scanContent scans a token that may start a key.
func (s *scanner) scanContent(b byte) {
	line := s.line
	s.nominate()
	s.keyAllowed = false
	switch b {
	case '*':
		s.emit(alias, line, s.anchorName())
	case '&':
		s.emit(anchor, line, s.anchorName())
	case '!':
		s.emit(tag, line, s.span(func(b byte) bool { return b != ' ' && b != '\n' }))
	case '\'', '"':
		s.emit(quotedScalar, line, s.quoted())
	case '\t':
		fail(line, "use spaces", "a tab is allowed only inside quotes, block text and comments")
	case '|', '>', '%', '@', '`':
		fail(line, "put the value in quotes", "a value cannot start with %q", b)
	default:
		s.emit(plainScalar, line, s.plain())
	}
}

// nominate notes that the token about to be queued may start a key.
func (s *scanner) nominate() {
	if s.keyAllowed {
		s.candidate().drop()
		*s.candidate() = candidate{true, !s.inFlow() && s.indent == s.column(), len(s.queue), s.pos, s.line, s.column()}
	}
}

func (s *scanner) boundary(kind tokenKind, text string) {
	s.closeBlocks(-1)
	s.candidate().drop()
	s.keyAllowed = false
	s.emit(kind, s.line, text)
	if kind == endOfFile {
		clear(s.candidates)
	}
}

func (s *scanner) indicator(kind tokenKind, keyAllowed bool) {
	s.candidate().drop()
	s.keyAllowed = keyAllowed
	s.emit(kind, s.line, "")
	s.pos++
}

// blockIndicator opens the block that a dash, question mark or colon begins.
func (s *scanner) blockIndicator(start tokenKind, fix string) {
	if s.inFlow() {
		return
	}
	if !s.keyAllowed {
		fail(s.line, fix, "%q is not allowed here", s.at(0))
	}
	if s.openBlock(s.column()) {
		s.emit(start, s.line, "")
	}
}

func (s *scanner) scanColon() {
	c := s.candidate()
	if !c.live || !s.inReach(c) {
		s.blockIndicator(blockMappingStart, `check the indentation, or quote a value that holds ": "`)
		s.indicator(colon, !s.inFlow())
		return
	}
	key := &s.queue[c.token]
	key.startsKey, key.startsMapping = true, !s.inFlow() && s.openBlock(c.column)
	c.live = false
	s.indicator(colon, false)
}

func (s *scanner) openBracket(kind tokenKind) {
	s.nominate()
	s.emit(kind, s.line, "")
	s.pos++
	s.candidates = append(s.candidates, candidate{})
	s.keyAllowed = true
}

func (s *scanner) closeBracket(kind tokenKind) {
	if !s.inFlow() {
		fail(s.line, "remove it, or put the value in quotes", "%s closes nothing", kind)
	}
	s.indicator(kind, false)
	s.candidates = s.candidates[:len(s.candidates)-1]
}

func (s *scanner) openBlock(column int) bool {
	if column <= s.indent {
		return false
	}
	s.indents, s.indent = append(s.indents, s.indent), column
	return true
}

// closeBlocks ends each block that is indented further than column.
func (s *scanner) closeBlocks(column int) {
	for s.indent > column && !s.inFlow() {
		last := len(s.indents) - 1
		s.indents, s.indent = s.indents[:last], s.indents[last]
		s.emit(blockEnd, s.line, "")
	}
}

func isNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '-' || b == '_'
}

func (s *scanner) anchorName() string {
	s.pos++
	name := s.span(isNameByte)
	if next := s.at(0); name == "" || !isBlank(next) && strings.IndexByte("?:,]}%@`", next) < 0 {
		fail(s.line, "quote the value if it is meant as text", "the name after & or * may hold only ASCII letters, digits, - and _")
	}
	return name
}

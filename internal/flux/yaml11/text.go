package yaml11

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// plain scans an unquoted scalar, which may run over several lines.
func (s *scanner) plain() string {
	text := s.plainLine()
	var folded []byte
	for {
		breaks := 0
		for s.skipSpaces(); s.at(0) == '\n'; s.skipSpaces() {
			s.newLine()
			s.keyAllowed = true
			breaks++
		}
		if breaks == 0 || s.atDocumentMark() || s.at(0) == '#' || !s.inFlow() && s.column() <= s.indent {
			break
		}
		more := s.plainLine()
		if more == "" {
			break
		}
		s.keyAllowed = false
		if folded == nil {
			folded = []byte(text)
		}
		folded = append(appendFold(folded, breaks), more...)
	}
	if folded != nil {
		return string(folded)
	}
	return text
}

// plainLine scans as much of an unquoted scalar as lies on this line.
func (s *scanner) plainLine() string {
	start, end, inFlow := s.pos, s.pos, s.inFlow()
	for ; ; s.pos++ {
		switch b := s.at(0); {
		case b == ' ' && s.at(1) != '#':
			continue
		case isBlank(b),
			b == ':' && (isBlank(s.at(1)) || inFlow && isFlowMark(s.at(1))),
			inFlow && (isFlowMark(b) || b == '?'):
			return s.src[start:end]
		}
		end = s.pos + 1
	}
}

func isFlowMark(b byte) bool { return b == ',' || b == '[' || b == ']' || b == '{' || b == '}' }

// appendFold joins two lines: one break becomes a space, and of several the first is dropped.
func appendFold(text []byte, breaks int) []byte {
	if breaks == 1 {
		return append(text, ' ')
	}
	return appendBreaks(text, breaks-1)
}

func appendBreaks(text []byte, breaks int) []byte {
	for range breaks {
		text = append(text, '\n')
	}
	return text
}

func isSpaceOrTab(b byte) bool { return b == ' ' || b == '\t' }

// quoted scans a scalar in single or double quotes.
func (s *scanner) quoted() string {
	quote, opened := s.at(0), s.line
	s.pos++
	var text []byte
	for {
		run := s.span(func(b byte) bool { return b != quote && b != '\n' && (b != '\\' || quote == '\'') })
		switch b := s.at(0); {
		case b == 0:
			fail(opened, "add the closing quote", "the quote that opens here is never closed")
		case b == '\n':
			text = appendFold(append(text, strings.TrimRight(run, " \t")...), s.quotedBreaks(opened))
		case b == '\\' && s.at(1) == '\n':
			s.pos++
			text = appendBreaks(append(text, run...), s.quotedBreaks(opened)-1)
		case b == '\\':
			text = utf8.AppendRune(append(text, run...), s.escape())
		case b == '\'' && s.at(1) == '\'':
			text = append(append(text, run...), '\'')
			s.pos += 2
		default:
			if s.pos++; text == nil {
				return run
			}
			return string(append(text, run...))
		}
	}
}

// quotedBreaks moves past line breaks and the indentation after them, and counts the breaks.
func (s *scanner) quotedBreaks(opened int) (breaks int) {
	for ; s.at(0) == '\n'; breaks++ {
		if s.newLine(); s.atDocumentMark() {
			fail(opened, "add the closing quote", "the quote that opens here is not closed before the document ends")
		}
		s.span(isSpaceOrTab)
	}
	return breaks
}

// escape scans a backslash and what follows it.
func (s *scanner) escape() rune {
	const letters = "0abt\tnvfre \"\\/N_LP"
	meanings := [len(letters)]rune{0, '\a', '\b', '\t', '\t', '\n', '\v', '\f', '\r', 0x1b, ' ', '"', '\\', '/', 0x85, 0xa0, 0x2028, 0x2029}
	if i := strings.IndexByte(letters, s.at(1)); i >= 0 {
		s.pos += 2
		return meanings[i]
	}
	const fix = `write \\ for a backslash, or use single quotes`
	size := strings.IndexByte("xuU", s.at(1))
	if size < 0 {
		fail(s.line, fix, "a backslash in double quotes starts no known escape")
	}
	end := s.pos + 2 + 2<<size
	code, err := strconv.ParseUint(s.src[s.pos+2:min(end, len(s.src))], 16, 32)
	if err != nil || end > len(s.src) {
		fail(s.line, fix, `\%c must be followed by %d hex digits`, s.at(1), 2<<size)
	}
	if !utf8.ValidRune(rune(code)) {
		fail(s.line, `write the character itself, or one \U escape with eight digits`,
			"%s is not a character: YAML does not join surrogates", s.src[s.pos:end])
	}
	s.pos = end
	return rune(code)
}

// blockScalar scans the text that follows | or >.
func (s *scanner) blockScalar() string {
	folds := s.at(0) == '>'
	chomp, step := s.blockHeader()
	indent := max(s.indent+1, 1)
	var breaks int
	if step > 0 {
		indent += step - 1
		breaks = s.blockBreaks(indent)
	} else {
		for s.skipSpaces(); s.at(0) == '\n'; s.skipSpaces() {
			indent = max(indent, s.column())
			s.newLine()
			breaks++
		}
		indent = max(indent, s.column())
	}

	var text []byte
	var previous string
	for s.column() == indent && s.at(0) != 0 {
		line := s.restOfLine()
		if folds && previous != "" && !isSpaceOrTab(previous[0]) && !isSpaceOrTab(line[0]) {
			text = appendFold(text, breaks)
		} else {
			text = appendBreaks(text, breaks)
		}
		text, previous, breaks = append(text, line...), line, s.blockBreaks(indent)
	}
	switch {
	case chomp == '+':
		text = appendBreaks(text, breaks)
	case chomp == 0 && previous != "":
		text = appendBreaks(text, min(breaks, 1))
	}
	return string(text)
}

// blockHeader scans the line that opens a block scalar, with its optional + or - and indentation digit.
func (s *scanner) blockHeader() (chomp byte, step int) {
	for s.pos++; ; s.pos++ {
		if b := s.at(0); chomp == 0 && (b == '+' || b == '-') {
			chomp = b
		} else if step == 0 && '1' <= b && b <= '9' {
			step = int(b - '0')
		} else {
			break
		}
	}
	if s.at(0) == ' ' {
		s.skipComment()
	}
	if s.at(0) == '\n' {
		s.newLine()
	} else if s.at(0) != 0 {
		fail(s.line, "start the text on the next line, or put the value in quotes", "only a comment may follow the | or > of block text")
	}
	return chomp, step
}

// blockBreaks moves past empty lines and up to indent spaces of the next, and counts the breaks.
func (s *scanner) blockBreaks(indent int) (breaks int) {
	for ; ; breaks++ {
		for s.column() < indent && s.at(0) == ' ' {
			s.pos++
		}
		if s.at(0) != '\n' {
			return breaks
		}
		s.newLine()
	}
}

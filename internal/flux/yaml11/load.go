package yaml11

import (
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/fluxseal/fluxseal/reason"
)

// The bounds that FLUX sets on one document, with aliases and merges expanded.
const (
	maxValues        = 1_000_000
	maxDepth         = 64
	maxCharacters    = 64 << 20
	maxMergeSources  = 1_000_000
	maxIntegerDigits = 4300
	maxFloatDigits   = 1000
)

const (
	// maxNesting stops the descent before depth is known: a merge nests without adding depth.
	maxNesting = 3 * maxDepth
	// maxFindings is how many errors, and how many warnings, one file reports.
	maxFindings = 100
)

// A File is what one file holds. It is usable only if it has no errors.
type File struct {
	// Documents leaves out those that are null or empty. After an error of syntax there are none.
	Documents        []Node
	Errors, Warnings []reason.Finding
}

// parsers keeps the parsers' working space from one file to the next.
var parsers = sync.Pool{New: func() any { return new(parser) }}

// Load reads every document of a file. The name is used in findings.
func Load(name string, data []byte, budget *Budget) (file File) {
	p := parsers.Get().(*parser)
	*p = parser{name: name, budget: budget, stack: p.stack[:0], scanner: scanner{
		queue: p.queue[:0], indents: p.indents[:0], candidates: append(p.candidates[:0], candidate{}),
		line: 1, indent: -1, keyAllowed: true,
	}}
	defer func() {
		switch stop := recover().(type) {
		case nil:
		case fault:
			p.file.Documents = nil
			p.file.Errors = append(p.file.Errors, reason.Finding{File: name, Line: stop.line, Message: stop.message, Fix: stop.fixFor(p.src)})
			p.spend()
		default:
			panic(stop)
		}
		file = p.file
		parsers.Put(p)
	}()
	p.src = sourceText(data)
	p.stream()
	return p.file
}

// A fault ends the reading of a file. It travels as a panic, no further than [Load].
type fault struct {
	line         int
	message, fix string
}

// fixFor looks near the fault for what pasting from a web page leaves behind, which is hard to see.
func (f fault) fixFor(src string) string {
	number := 0
	for line := range strings.Lines(src) {
		switch number++; {
		case number < f.line-1 || number > f.line:
		case strings.Contains(line, ":\u00a0") || strings.HasPrefix(strings.TrimLeft(line, " -"), "\u00a0"):
			return fmt.Sprintf("replace the no-break space (U+00A0) on line %d with an ordinary space", number)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("remove the Markdown fence on line %d", number)
		}
	}
	return f.fix
}

func fail(line int, fix, format string, args ...any) {
	panic(fault{line, fmt.Sprintf(format, args...), fix})
}

// sourceText returns the file with LF line ends and no byte order mark. It holds no NUL.
func sourceText(data []byte) string {
	src := strings.TrimPrefix(string(data), "\uFEFF")
	if strings.HasPrefix(src, "\xff\xfe") || strings.HasPrefix(src, "\xfe\xff") {
		fail(0, "save it as UTF-8", "the file is UTF-16, and FLUX documents must be UTF-8")
	}
	if strings.Contains(src, "\r") {
		src = strings.ReplaceAll(strings.ReplaceAll(src, "\r\n", "\n"), "\r", "\n")
	}
	for i, r := range src {
		if ' ' <= r && r < 0x7f || r == '\n' || r == '\t' {
			continue
		}
		line := func() int { return 1 + strings.Count(src[:i], "\n") }
		switch {
		case r == 0:
			fail(line(), "save the file as UTF-8", "found a NUL byte, so the file is binary or UTF-16; FLUX documents must be UTF-8")
		case r == utf8.RuneError && !strings.HasPrefix(src[i:], "\uFFFD"):
			fail(line(), "save the file as UTF-8", "the byte 0x%02X is not UTF-8", src[i])
		case r == 0x85 || r == 0x2028 || r == 0x2029:
			fail(line(), fmt.Sprintf(`remove it, or write \u%04X inside double quotes`, r), "%U ends a line for YAML but not for most editors", r)
		case r < 0xa0 || r == 0xfffe || r == 0xffff:
			fail(line(), fmt.Sprintf(`remove it, or write \u%04X inside double quotes`, r), "the control character %U is not allowed", r)
		}
	}
	return src
}

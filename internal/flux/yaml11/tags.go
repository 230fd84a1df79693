package yaml11

import (
	"net/url"
	"strings"
)

const standardTags = "tag:yaml.org,2002:"

// directives reads the % lines before a document. A YAML 1.x version changes nothing.
func (p *parser) directives() {
	versioned := false
	for p.peek() == directive {
		line := p.nextLine()
		text, _, _ := strings.Cut(p.take(), " #")
		words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' })
		switch name := words[0][1:]; {
		case name == "YAML":
			major, minor, _ := strings.Cut(words[len(words)-1], ".")
			if versioned || len(words) != 2 || strings.TrimLeft(major, "0") != "1" || !allOf(minor, decimal) || len(words[1]) > maxIntegerDigits {
				fail(line, "remove the directive", "a document may have one %%YAML directive, for a version 1.x")
			}
			versioned = true
		case name == "TAG":
			if len(words) != 3 || !isHandle(words[1]) || p.handles[words[1]] != "" {
				fail(line, "remove the directive", "a %%TAG directive needs a new handle and a prefix")
			}
			if p.handles == nil {
				p.handles = map[string]string{}
			}
			p.handles[words[1]] = tagText(line, words[2])
		case name == "" || !isName(name):
			fail(line, "put the value in quotes, or start a comment with #", "a line that starts with %% must be a directive")
		}
	}
}

func isName(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r > 'z' || !isNameByte(byte(r)) })
}

func isHandle(s string) bool {
	return s == "!" || len(s) > 1 && s[0] == '!' && s[len(s)-1] == '!' && isName(s[1:len(s)-1])
}

// tagText checks and unescapes part of a tag.
func tagText(line int, escaped string) string {
	text, err := url.PathUnescape(escaped)
	foreign := func(r rune) bool { return !isName(string(r)) && !strings.ContainsRune(";/?:@&=+$,.!~*'()[]%", r) }
	if err != nil || text == "" || strings.ContainsFunc(escaped, foreign) || strings.ToValidUTF8(text, "") != text {
		fail(line, "quote a value that starts with !", "malformed tag")
	}
	return text
}

// resolveTag returns the full name of a tag as written.
func (p *parser) resolveTag(line int, written string) string {
	if written == "!" {
		return written
	}
	if strings.HasPrefix(written, "!<") && strings.HasSuffix(written, ">") {
		return tagText(line, written[2:len(written)-1])
	}
	handle := written[:strings.IndexByte(written[1:], '!')+2]
	prefix := p.handles[handle]
	switch {
	case prefix != "":
	case handle == "!!":
		prefix = standardTags
	default:
		prefix = handle
	}
	return prefix + tagText(line, written[len(handle):])
}

func shortTag(name string) string { return Shorten(strings.Replace(name, standardTags, "!!", 1)) }

func kindOfTag(line int, name string) Kind {
	standard, _ := strings.CutPrefix(name, standardTags)
	if standard != name {
		switch standard {
		case "null":
			return Null
		case "bool":
			return Bool
		case "int":
			return Int
		case "float":
			return Float
		case "str", "timestamp":
			return String
		case "seq":
			return List
		case "map":
			return Mapping
		case "binary", "set", "omap", "pairs":
			fail(line, "use text, a list or a mapping", "the tag %s makes a value that JSON cannot hold", shortTag(name))
		}
	}
	fail(line, "remove the tag, or quote a value that starts with !", "unknown tag %s", shortTag(name))
	return Null
}

// typeByTag gives a scalar the type that its tag forces.
func typeByTag(n *Node, name string) {
	fits := true
	switch n.kind = kindOfTag(n.Line(), name); n.kind {
	case Bool:
		n.Number, fits = boolean(strings.ToLower(n.Text))
	case Int:
		fits = setInteger(n)
	case Float:
		fits = setFloat(n)
	case List, Mapping:
		fits = false
	case Null, String:
	}
	if !fits {
		fail(n.Line(), "remove the tag, or correct the value", "the tag %s does not fit %q", shortTag(name), Shorten(n.Text))
	}
}

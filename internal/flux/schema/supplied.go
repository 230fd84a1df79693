package schema

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	plaintext "github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// maxSchemaBytes is the limit on a supplied schema file.
const maxSchemaBytes = 8 << 20

// compileSupplied returns the schema in a supplied file, or nil if there is no such file.
func compileSupplied(supplied fs.FS, name string) (*Schema, error) {
	document, err := readSupplied(supplied, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var compiled *jsonschema.Schema
	if err == nil {
		compiled, err = compile(name, document)
	}
	if err != nil {
		// The text alone is kept, so that a refusal of the schema file is not taken for one of the bundle.
		return nil, reason.CannotCheck(reason.Unsupported, "cannot use the schema %s: %s", name, strings.Join(strings.Fields(err.Error()), " ")).
			WithHint("supply the published file unchanged; it may not refer to other files")
	}
	return &Schema{func(c *checker, n *yaml11.Node) {
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(n.JSON()))
		if err == nil {
			err = compiled.Validate(value)
		}
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			c.failSupplied(n, invalid, name)
			slices.SortFunc(c.errors, func(a, b reason.Finding) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Message, b.Message)) })
		} else if err != nil {
			c.fail(n, "", "cannot be read as JSON: %v", err)
		}
	}}, nil
}

func readSupplied(supplied fs.FS, name string) (any, error) {
	f, err := supplied.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := files.ReadAll(f, name, maxSchemaBytes)
	if err == nil {
		data, err = plaintext.Decode(data)
	}
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(data))
}

func compile(name string, document any) (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // It knows no scheme, so no $ref leaves the file.
	compiler.UseRegexpEngine(compilePattern)
	compiler.AssertFormat()
	compiler.RegisterFormat(format("email", isEmail))
	compiler.RegisterFormat(format("uri", func(string) bool { return true }))
	compiler.RegisterFormat(format("date-time", func(s string) bool { return !namesNoTime(s) }))
	location := "supplied:///" + name
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	return compiler.Compile(location)
}

func format(name string, ok func(string) bool) *jsonschema.Format {
	return &jsonschema.Format{Name: name, Validate: func(value any) error {
		if s, isText := value.(string); isText && !ok(s) {
			return errors.New("malformed")
		}
		return nil
	}}
}

// compilePattern reads a pattern as the reference does. Go has no lookahead, so the uses that
// FLUID makes of it are restated; any other fails to compile, and the schema is unsupported.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	pattern = strings.ReplaceAll(pattern, `(?![\s\S])`, `$`)
	pattern, notAlone := strings.CutPrefix(pattern, `^P(?!$)`)
	if notAlone {
		pattern = "^P" + pattern
	}
	const withDigit = `(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20,}`
	if pattern == `(?:^|_)`+withDigit+`(?:_|$)` {
		return matcher{pattern, looksLikeSecret}, nil
	}
	compiled, err := regexp.Compile(widenSpaces(pattern))
	return matcher{pattern, func(s string) bool { return compiled.MatchString(s) && (!notAlone || s != "P") }}, err
}

// widenSpaces makes \s and \S take in the spaces beyond ASCII.
func widenSpaces(pattern string) string {
	var out strings.Builder
	inClass := false
	for pattern != "" {
		item := pattern[:1]
		if item == `\` && len(pattern) > 1 {
			item = pattern[:2]
		}
		pattern = pattern[len(item):]
		switch {
		case item == "[" || item == "]":
			inClass = item == "["
		case item == `\s` && inClass:
			item = spaces
		case item == `\s`:
			item = "[" + spaces + "]"
		case item == `\S` && !inClass:
			item = "[^" + spaces + "]"
		}
		out.WriteString(item)
	}
	return out.String()
}

type matcher struct {
	pattern string
	match   func(string) bool
}

func (m matcher) String() string { return m.pattern }

func (m matcher) MatchString(s string) bool { return m.match(s) }

// failSupplied reports the innermost causes of an error, each at its place in the document.
func (c *checker) failSupplied(root *yaml11.Node, invalid *jsonschema.ValidationError, name string) {
	for _, cause := range invalid.Causes {
		c.failSupplied(root, cause, name)
	}
	if len(invalid.Causes) > 0 || c.full() {
		return
	}
	n := root
	c.path = c.path[:0]
	for _, token := range invalid.InstanceLocation {
		key, value := n.Member(token)
		index, err := strconv.Atoi(token)
		if n.Kind() == yaml11.List && err == nil {
			value = slices.Collect(n.Items())[index]
		}
		if value == nil {
			break
		}
		c.path, n = append(c.path, step{key, index}), value
	}
	c.fail(n, "change it to fit "+name, "does not fit the schema: %s", yaml11.Shorten(invalid.BasicOutput().Error.String()))
}

package program

import (
	"errors"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxseal/fluxseal/predicate"
)

// A codec reads or writes closed JSON in RFC 8785 form, checking each value either way.
//
// A type states its shape once, as a method that names its members in canonical order. That method
// is its parser, its validator and its encoder, so the three cannot disagree. Input is put in
// canonical form first, which is why reading needs no look-up and no number or string decoding:
// nothing that these formats allow is escaped. After the first fault every call does nothing.
type codec struct {
	reading bool
	// looseTimes lets input spell times as an unsigned program may.
	looseTimes bool
	in         string
	out        []byte
	// sink, if set, takes the output as it grows, so that a long list is never held whole.
	sink hash.Hash
	path []place
	err  error
}

// A place is the member or the item being visited. The index is -1 before the first.
type place struct {
	member string
	index  int
}

const flushAt = 32 << 10

// encode returns the canonical form of a shape.
func encode(shape func(*codec)) ([]byte, error) {
	c := &codec{out: make([]byte, 0, 512), path: make([]place, 0, 8)}
	shape(c)
	return c.out, c.err
}

// digestInto returns the sum of h after it has taken the canonical form of a shape.
func digestInto(h hash.Hash, shape func(*codec)) (predicate.Digest, error) {
	c := &codec{sink: h}
	shape(c)
	h.Write(c.out)
	return predicate.Digest(h.Sum(nil)), c.err
}

// decode fills a shape from canonical JSON.
func decode(canonical string, shape func(*codec)) error {
	c := &codec{reading: true, in: canonical, path: make([]place, 0, 8)}
	shape(c)
	return c.err
}

// failf records a fault at the current place.
func (c *codec) failf(format string, args ...any) { c.failAt(c.path, format, args...) }

func (c *codec) failAt(path []place, format string, args ...any) {
	if c.err != nil {
		return
	}
	var where strings.Builder
	for _, p := range path {
		if p.member == "" {
			fmt.Fprintf(&where, "[%d]", p.index)
		} else {
			where.WriteString("." + p.member)
		}
	}
	if where.Len() > 0 {
		where.WriteString(": ")
	}
	c.err = errors.New(strings.TrimPrefix(where.String(), ".") + fmt.Sprintf(format, args...))
	c.in = ""
}

// token writes s, or consumes it and reports whether it was there.
func (c *codec) token(s string) (ok bool) {
	if !c.reading {
		c.out = append(c.out, s...)
		return true
	}
	c.in, ok = strings.CutPrefix(c.in, s)
	return ok
}

// begin opens an object. Each member follows as at(name) and then its value.
func (c *codec) begin() {
	if !c.token("{") {
		c.failf("must be an object")
	}
	c.path = append(c.path, place{index: -1})
}

func (c *codec) at(name string) *codec {
	top := &c.path[len(c.path)-1]
	if top.index++; top.index > 0 {
		c.token(",")
	}
	top.member = name
	if !c.reading {
		c.out = append(append(append(c.out, '"'), name...), '"', ':')
		return c
	}
	if n := len(name); len(c.in) > n+2 && c.in[0] == '"' && c.in[1:n+1] == name && c.in[n+1:n+3] == `":` {
		c.in = c.in[n+3:]
	} else if found := c.nextName(); found != "" && found < name {
		c.failAt(c.path[:len(c.path)-1], "unknown member %.60q", found)
	} else {
		c.failAt(c.path[:len(c.path)-1], "the member %q is missing", name)
	}
	return c
}

// nextName returns the name of the member that the input is at, if it is at one.
func (c *codec) nextName() string {
	if !strings.HasPrefix(c.in, `"`) {
		return ""
	}
	return c.in[1 : stringEnd(c.in)-1]
}

func (c *codec) end() {
	c.path = c.path[:len(c.path)-1]
	if !c.token("}") {
		c.token(",")
		c.failf("unknown member %.60q", c.nextName())
	}
}

// text visits a string that valid accepts. The rule says what that is.
func (c *codec) text(s *string, valid func(string) bool, rule string) {
	if !c.reading {
		c.out = append(append(append(c.out, '"'), *s...), '"')
	} else if *s = c.readString(); c.err != nil {
		return
	}
	if !valid(*s) {
		c.failf("%.80q must be %s", *s, rule)
	}
}

func (c *codec) readString() string {
	if !strings.HasPrefix(c.in, `"`) {
		c.failf("must be a string")
		return ""
	}
	end := stringEnd(c.in)
	s := c.in[1 : end-1]
	c.in = c.in[end:]
	return s
}

func (c *codec) id(s *string) { c.text(s, IsID, IDRule) }

func (c *codec) constant(want string) {
	s := want
	c.text(&s, func(s string) bool { return s == want }, want)
}

// oneOf visits a string that is among the allowed.
func oneOf[S ~string](c *codec, value *S, allowed ...S) {
	s := string(*value)
	c.text(&s, func(string) bool { return true }, "")
	if c.reading {
		*value = S(s)
	}
	if !slices.Contains(allowed, S(s)) {
		c.failf("%.80q must be one of %v", s, slices.Clone(allowed))
	}
}

func (c *codec) digest(d *predicate.Digest) {
	if !c.reading {
		c.out, _ = d.AppendText(append(c.out, '"')) // It cannot fail.
		c.out = append(c.out, '"')
	} else if err := d.UnmarshalText([]byte(c.readString())); err != nil {
		c.failf("%v", err)
	}
}

func (c *codec) digestOrNull(d **predicate.Digest) {
	if (c.reading || *d == nil) && c.token("null") {
		return
	}
	if c.reading {
		*d = new(predicate.Digest)
	}
	c.digest(*d)
}

func (c *codec) time(t *Time) {
	var err error
	switch {
	case !c.reading:
		c.out, err = t.AppendText(append(c.out, '"'))
		c.out = append(c.out, '"')
	case c.looseTimes:
		*t, err = ParseProgramTime(c.readString())
	default:
		*t, err = ParseReportTime(c.readString())
	}
	if err != nil {
		c.failf("%v", err)
	}
}

func (c *codec) integer(n *int64, least, most int64) {
	var err error
	if c.reading {
		end := max(0, strings.IndexAny(c.in, ",}]"))
		*n, err = strconv.ParseInt(c.in[:end], 10, 64)
		c.in = c.in[end:]
	} else {
		c.out = strconv.AppendInt(c.out, *n, 10)
	}
	if err != nil || *n < least || *n > most {
		c.failf("must be an integer from %d to %d", least, most)
	}
}

// list visits an array whose length is within bounds.
func list[T any](c *codec, items *[]T, least, most int, shape func(*T, *codec)) {
	if !c.token("[") {
		c.failf("must be an array")
	}
	c.path = append(c.path, place{})
	for i := 0; c.err == nil && i <= most; i++ {
		if (c.reading || i == len(*items)) && c.token("]") {
			break
		}
		if i > 0 {
			c.token(",")
		}
		if c.reading {
			*items = append(*items, *new(T))
		}
		c.path[len(c.path)-1].index = i
		shape(&(*items)[i], c)
		if c.sink != nil && len(c.out) > flushAt {
			c.sink.Write(c.out)
			c.out = c.out[:0]
		}
	}
	c.path = c.path[:len(c.path)-1]
	if len(*items) < least || len(*items) > most {
		c.failf("must hold %d to %d entries", least, most)
	}
}

// apart visits a value whose fault has a code of its own: it goes to *fault, and the rest goes on.
func (c *codec) apart(fault *error, shape func(*codec)) {
	if c.err != nil {
		return
	}
	before := c.in
	shape(c)
	if *fault, c.err = c.err, nil; *fault != nil && c.reading {
		end, _ := valueEnd(before)
		c.in = before[end:]
	}
}

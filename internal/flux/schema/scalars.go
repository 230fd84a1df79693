package schema

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/fluxseal/fluxseal/internal/flux/suggest"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

func anything(*checker, *yaml11.Node) {}

func boolean(c *checker, n *yaml11.Node) { c.expect(n, yaml11.Bool) }

func text(c *checker, n *yaml11.Node) { c.expect(n, yaml11.String) }

// filled is text that is not empty.
func filled(c *checker, n *yaml11.Node) {
	if c.expect(n, yaml11.String) && n.Text == "" {
		c.fail(n, "give it a value, or remove it", "must not be empty")
	}
}

func textOfAtLeast(length int) rule {
	return form(fmt.Sprintf("at least %d characters", length), func(s string) bool { return utf8.RuneCountInString(s) >= length })
}

// form is text that satisfies ok. The description completes both "must be" and "write".
func form(description string, ok func(string) bool) rule {
	return func(c *checker, n *yaml11.Node) {
		if c.expect(n, yaml11.String) && !ok(n.Text) {
			c.fail(n, "write "+description, "cannot be %s", n)
		}
	}
}

// matches tests a whole text against a pattern, which is compiled on first use.
func matches(pattern string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) })
	return func(s string) bool { return compiled().MatchString(s) }
}

func like(description, pattern string) rule { return form(description, matches(pattern)) }

// spaces is what the reference means by \s, for use inside a character class.
const spaces = `\t-\r\x1c-\x20\x85\p{Z}`

// oneOf is one of the words, which are separated by spaces.
func oneOf(words string) rule { return oneOfOr(words, "", nil) }

// oneOfOr is one of the words, or other text that satisfies ok.
func oneOfOr(words, other string, ok func(string) bool) rule {
	choices := strings.Fields(words)
	return func(c *checker, n *yaml11.Node) {
		if slices.Contains(choices, n.Str()) || !c.expect(n, yaml11.String) || ok != nil && ok(n.Text) {
			return
		}
		fix := "write one of " + strings.Join(choices, ", ")
		if other != "" {
			fix += ", or " + other
		}
		if near := suggest.Nearest(n.Text, slices.Values(choices)); near != "" {
			fix = fmt.Sprintf("did you mean %q?", near)
		}
		c.fail(n, fix, "cannot be %s", n)
	}
}

// unbounded stands for a limit that is not set.
var unbounded = math.Inf(1)

func number(c *checker, n *yaml11.Node) { inRange(c, n, false, -unbounded, unbounded) }

func integer(c *checker, n *yaml11.Node) { inRange(c, n, true, -unbounded, unbounded) }

// fraction is a number from 0 to 1.
func fraction(c *checker, n *yaml11.Node) { inRange(c, n, false, 0, 1) }

func numberIn(low, high float64) rule {
	return func(c *checker, n *yaml11.Node) { inRange(c, n, false, low, high) }
}

func integerIn(low, high float64) rule {
	return func(c *checker, n *yaml11.Node) { inRange(c, n, true, low, high) }
}

func integerFrom(low float64) rule { return integerIn(low, unbounded) }

func aboveZero(c *checker, n *yaml11.Node) {
	if number(c, n); n.IsNumber() && n.Number <= 0 {
		c.fail(n, "write a number above 0", "cannot be %s", n)
	}
}

func inRange(c *checker, n *yaml11.Node, whole bool, low, high float64) {
	wanted := "a number"
	if whole {
		wanted = "a whole number"
	}
	switch {
	case !n.IsNumber() || whole && !n.IsWhole():
		c.wrongType(n, yaml11.Float, wanted)
	case n.Number < low && high == unbounded:
		c.fail(n, fmt.Sprintf("write %s of at least %v", wanted, low), "cannot be %s", n)
	case n.Number < low || n.Number > high:
		c.fail(n, fmt.Sprintf("write %s from %v to %v", wanted, low, high), "cannot be %s", n)
	}
}

// identifier is the form of every id, in FLUX and FLUID alike.
func identifier(c *checker, n *yaml11.Node) {
	if c.expect(n, yaml11.String) && !isIdentifier(n.Text) {
		c.fail(n, `write an id: ASCII letters, digits and "_", with "." and "-" only inside`, "cannot be %s", n)
	}
}

func isIdentifier(s string) bool {
	for i, b := range []byte(s) {
		inside := (b == '.' || b == '-') && i > 0 && i < len(s)-1
		if !inside && b != '_' && (b < '0' || b > '9') && (b|0x20 < 'a' || b|0x20 > 'z') {
			return false
		}
	}
	return s != ""
}

// An Instant is a point in time, to any precision.
type Instant struct {
	seconds int64
	// fraction holds the digits after the point, with no trailing zeros.
	fraction string
}

// Before reports whether i is strictly earlier than other.
func (i Instant) Before(other Instant) bool {
	return i.seconds < other.seconds || i.seconds == other.seconds && i.fraction < other.fraction
}

// ParseInstant reads an RFC 3339 time whose date exists and which is not a leap second.
func ParseInstant(s string) (_ Instant, ok bool) {
	const layout = "2006-01-02T15:04:05"
	if len(s) <= len(layout) {
		return Instant{}, false
	}
	zone, digits := s[len(layout):], ""
	if rest, found := strings.CutPrefix(zone, "."); found && strings.IndexAny(rest, "0123456789") == 0 {
		zone = strings.TrimLeft(rest, "0123456789")
		digits = rest[:len(rest)-len(zone)]
	}
	whole := strings.ToUpper(s[:len(layout)] + zone)
	t, err := time.ParseInLocation(time.RFC3339, whole, time.UTC)
	// The parser alone would let through a one-digit hour, a comma and offsets such as +24:60.
	ok = err == nil && t.Format(layout) == whole[:len(layout)] &&
		(len(zone) == len("Z") || len(zone) == len("+00:00") && zone[0] != ',' && zone[0] != '.' && zone[1:3] < "24" && zone[4:] < "60")
	return Instant{t.Unix(), strings.TrimRight(digits, "0")}, ok
}

const fixTime = "write a date and time that exist, like 2027-01-31T09:30:00Z"

func timestamp(c *checker, n *yaml11.Node) {
	if _, ok := ParseInstant(n.Str()); c.expect(n, yaml11.String) && !ok {
		c.fail(n, fixTime, "cannot be %s", n)
	}
}

// looseTimestamp is a time that FLUID leaves unchecked on most hosts: any text passes, with a
// warning, unless it names a time that does not exist.
func looseTimestamp(c *checker, n *yaml11.Node) {
	switch _, ok := ParseInstant(n.Str()); {
	case !c.expect(n, yaml11.String) || ok:
	case namesNoTime(n.Text):
		c.fail(n, fixTime, "cannot be %s", n)
	default:
		c.warn(n, fixTime, "is %s, which some validators refuse as a time", n)
	}
}

// namesNoTime reports whether s starts like a date, but names a day that the calendar lacks or a leap second.
func namesNoTime(s string) bool {
	day := s[:min(len(s), len(time.DateOnly))]
	if len(day) < len(time.DateOnly) || day[4] != '-' || day[7] != '-' || strings.Trim(day[:4]+day[5:7]+day[8:], "0123456789") != "" {
		return false
	}
	_, err := time.Parse(time.DateOnly, day)
	return err != nil || strings.HasPrefix(s[min(len(s), len("2006-01-02T15:04")):], ":60")
}

package yaml11

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

const (
	decimal     = "0123456789"
	octal       = "01234567"
	hexadecimal = decimal + "abcdefABCDEF"
)

// allOf reports whether s is one or more of the given characters.
func allOf(s, characters string) bool { return s != "" && strings.Trim(s, characters) == "" }

func cutSign(s string) (rest string, negative bool) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[1:], s[0] == '-'
	}
	return s, false
}

func boolean(word string) (value float64, ok bool) {
	switch word {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return 1, true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return 0, true
	}
	return 0, false
}

// typeByText types an unquoted scalar, and warns where YAML 1.2 would read another value.
func (p *parser) typeByText(n *Node) {
	switch n.Text {
	case "", "~", "null", "Null", "NULL":
		n.kind = Null
		return
	case "<<", "=":
		n.operator = n.Text[0]
		return
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF", ".nan", ".NaN", ".NAN":
		fail(n.Line(), "use a finite number, or put it in quotes", "%s is not a finite number", n.Text)
	}
	if value, ok := boolean(n.Text); ok {
		if n.kind, n.Number = Bool, value; len(n.Text) < len("true") {
			p.warnOfDialect(n)
		}
		return
	}
	unsigned, _ := cutSign(n.Text)
	if unsigned == "" || unsigned[0] != '.' && (unsigned[0] < '0' || unsigned[0] > '9') {
		return
	}
	var differs bool
	switch {
	case spellsInteger(unsigned):
		if n.kind = Int; !setInteger(n) {
			fail(n.Line(), "put it in quotes", "%s is an integer with no digits", n)
		}
		differs = strings.ContainsAny(unsigned, "_:") || strings.HasPrefix(unsigned, "0b") || unsigned[0] == '0' && math.Abs(n.Number) > 7 && unsigned[1] != 'x'
	case spellsFloat(unsigned, unsigned != n.Text):
		n.kind = Float
		setFloat(n)
		differs = strings.ContainsAny(unsigned, "_:")
	default:
		_, _, differs = splitDecimal(unsigned)
		differs = differs || strings.HasPrefix(unsigned, "0o") && allOf(unsigned[2:], octal)
	}
	if differs {
		p.warnOfDialect(n)
	}
}

func (p *parser) warnOfDialect(n *Node) {
	if n.kind == String {
		p.note(&p.file.Warnings, n.Line(), "put it in quotes, or spell the number like 89, 0.5 or 1.0e+3",
			"%s is read as text here, but as a number in YAML 1.2", Shorten(n.Text))
		return
	}
	value := Shorten(string(n.JSON()))
	p.note(&p.file.Warnings, n.Line(), "write "+value+", or put it in quotes if it is text", "%s is read as %s here, but not in YAML 1.2", n, value)
}

func spellsInteger(s string) bool {
	switch {
	case s[0] == '.':
		return false
	case strings.HasPrefix(s, "0x"):
		return allOf(s[2:], hexadecimal+"_")
	case strings.HasPrefix(s, "0b"):
		return allOf(s[2:], "01_")
	case s[0] == '0':
		return allOf(s, octal+"_")
	default:
		return spellsWholePart(s)
	}
}

// spellsWholePart matches digits and underscores, then any number of base 60 places.
func spellsWholePart(s string) bool {
	head, places, found := strings.Cut(s, ":")
	if found {
		for place := range strings.SplitSeq(places, ":") {
			if !allOf(place, decimal) || len(place) > 2 || len(place) == 2 && place[0] > '5' {
				return false
			}
		}
	}
	return allOf(head, decimal+"_")
}

func spellsFloat(s string, signed bool) bool {
	whole, fraction, found := strings.Cut(s, ".")
	exponent := strings.TrimLeft(fraction, decimal+"_")
	if exponent != "" {
		if len(exponent) < 3 || !allOf(exponent[:1], "eE") || !allOf(exponent[1:2], "+-") || !allOf(exponent[2:], decimal) || strings.Contains(whole, ":") {
			return false
		}
	}
	if whole == "" {
		return !signed && fraction != "" && allOf(fraction[:1], decimal)
	}
	return found && spellsWholePart(whole)
}

// setInteger reads the value of an integer, and reports whether its text is one.
func setInteger(n *Node) bool {
	if small, err := strconv.ParseInt(n.Text, 10, 53); err == nil && (n.Text[0] > '0' || n.Text == "0") {
		n.Number = float64(small)
		return true
	}
	value, tooLong := parseInteger(n.Text)
	if tooLong {
		fail(n.Line(), "put it in quotes", "the integer has more than %d digits", maxIntegerDigits)
	}
	if value != nil {
		n.large = value
		n.Number, _ = value.Float64()
	}
	return value != nil
}

// parseInteger returns nil if the text is no integer, or one past the bound.
func parseInteger(text string) (value *big.Int, tooLong bool) {
	digits, negative := cutSign(strings.ReplaceAll(text, "_", ""))
	base, alphabet := 10, decimal+":"
	switch {
	case strings.HasPrefix(digits, "0x"):
		digits, base, alphabet = digits[2:], 16, hexadecimal
	case strings.HasPrefix(digits, "0b"):
		digits, base, alphabet = digits[2:], 2, "01"
	case strings.HasPrefix(digits, "0"):
		digits, base, alphabet = strings.TrimPrefix(digits, "0o"), 8, octal
	}
	if !allOf(digits, alphabet) {
		return nil, false
	}
	// No digit is worth less than a bit, so length alone rules out what would be slow to convert.
	const enoughBits = 4 * maxIntegerDigits
	value = new(big.Int)
	for place := range strings.SplitSeq(digits, ":") {
		if len(strings.TrimLeft(place, "0")) > enoughBits || value.BitLen() > enoughBits {
			return nil, true
		}
		worth, ok := new(big.Int).SetString(place, base)
		if !ok {
			return nil, false
		}
		value.Mul(value, big.NewInt(60)).Add(value, worth)
	}
	if value.BitLen() > 3*maxIntegerDigits && len(value.String()) > maxIntegerDigits {
		return nil, true
	}
	if negative {
		value.Neg(value)
	}
	return value, false
}

// setFloat reads the value of a float, and reports whether its text is one.
func setFloat(n *Node) bool {
	text, negative := cutSign(strings.ReplaceAll(n.Text, "_", ""))
	// Base 60 places are added from the right, as the reference does, so that rounding agrees.
	for weight, more := big.NewInt(1), true; more; weight.Mul(weight, big.NewInt(60)) {
		split := strings.LastIndexByte(text, ':')
		place := text[split+1:]
		text, more = text[:max(split, 0)], split >= 0
		digits, exponent, ok := splitDecimal(place)
		if !ok {
			return false
		}
		if max(digits+exponent, digits, -exponent) > maxFloatDigits {
			fail(n.Line(), "round it, or put it in quotes", "written out, the number has more than %d digits", maxFloatDigits)
		}
		worth, _ := strconv.ParseFloat(place, 64) // Out of range gives infinity, refused below.
		scale, _ := weight.Float64()
		if n.Number += float64(worth * scale); math.IsInf(n.Number, 0) || math.IsNaN(n.Number) {
			fail(n.Line(), "use a smaller number, or put it in quotes", "%s is too large to be a finite number", n)
		}
	}
	if negative {
		n.Number = -n.Number
	}
	return true
}

// splitDecimal reads text such as 1.50e3 as so many significant digits times a power of ten.
func splitDecimal(text string) (digits, exponent int, ok bool) {
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		power := text[i+1:]
		if unsigned, _ := cutSign(power); !allOf(unsigned, decimal) {
			return 0, 0, false
		}
		clamped, _ := strconv.ParseInt(power, 10, 30) // Out of range gives the nearest value, which is still past every bound.
		text, exponent = text[:i], int(clamped)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	return max(len(strings.TrimLeft(whole+fraction, "0")), 1), exponent - len(fraction), allOf(whole+fraction, decimal)
}

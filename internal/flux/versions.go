package flux

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
)

// A version is major, minor and patch. Each is digits with no leading zero, so "" is 0.
type version [3]string

// maxVersionDigits is the longest number that the reference can read.
const maxVersionDigits = 4300

// parseVersion reads X.Y or X.Y.Z.
func parseVersion(s string) (v version, ok bool) {
	if len(s) > len(v)*(maxVersionDigits+1) {
		return v, false
	}
	parts := strings.Split(s, ".")
	if len(parts) < 2 || len(parts) > len(v) {
		return v, false
	}
	for i, part := range parts {
		if part == "" || len(part) > maxVersionDigits || strings.Trim(part, "0123456789") != "" {
			return v, false
		}
		v[i] = strings.TrimLeft(part, "0")
	}
	return v, true
}

func (v version) compare(other version) int {
	return slices.CompareFunc(v[:], other[:], func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
}

func isRange(s string) bool { return strings.HasPrefix(s, "^") || strings.HasPrefix(s, "~") }

// satisfies reports whether a version lies in a range. ^ keeps the major, even 0; ~ keeps the minor too.
func satisfies(candidate, versions string) bool {
	fixed := len(version{})
	if isRange(versions) {
		fixed, versions = 1+strings.IndexByte("^~", versions[0]), versions[1:]
	}
	have, haveOK := parseVersion(candidate)
	least, leastOK := parseVersion(versions)
	return haveOK && leastOK && slices.Equal(have[:fixed], least[:fixed]) && have.compare(least) >= 0
}

// isNewer reports whether s is a schema version later than other.
func isNewer(s, other string) bool {
	a, _ := parseVersion(s)
	b, _ := parseVersion(other)
	return schema.IsVersion(s) && a.compare(b) > 0
}

package bundle

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/fluxseal/fluxseal/reason"
)

// What common file systems can hold, in bytes.
const (
	maxPathLength    = 4096
	maxElementLength = 255
)

// CheckName refuses a relative path that cannot be unpacked safely everywhere.
func CheckName(path string) error {
	if problem := nameProblem(path); problem != "" {
		return reason.Refuse(UnsafeName, "the name %.300q %s", path, problem).WithHint("rename it, or leave it out, and pack again")
	}
	return nil
}

func nameProblem(path string) string {
	switch {
	case len(path) > maxPathLength:
		return "is longer than 4,096 bytes"
	case !utf8.ValidString(path):
		return "is not UTF-8"
	case strings.ContainsFunc(path, unicode.IsControl):
		return "holds a control character"
	case strings.Contains(path, `\`):
		return "holds a backslash"
	}
	for element := range strings.SplitSeq(path, "/") {
		switch {
		case element == "" || element == "." || element == "..":
			return "does not stay inside the bundle"
		case len(element) > maxElementLength:
			return "has a part longer than 255 bytes"
		}
	}
	return ""
}

// windowsProblem says why Windows cannot hold a file or folder of this name, if it cannot.
func windowsProblem(element string) string {
	if i := strings.IndexAny(element, `<>:"|?*`); i >= 0 {
		return "holds '" + element[i:i+1] + "'"
	}
	if strings.HasSuffix(element, ".") || strings.HasSuffix(element, " ") {
		return "ends in a dot or a space"
	}
	if stem, _, _ := strings.Cut(element, "."); isDeviceName(strings.TrimRight(stem, " ")) {
		return "is that of a device"
	}
	return ""
}

func isDeviceName(stem string) bool {
	if len(stem) == 4 && '1' <= stem[3] && stem[3] <= '9' {
		return strings.EqualFold(stem[:3], "COM") || strings.EqualFold(stem[:3], "LPT")
	}
	for _, device := range [...]string{"CON", "PRN", "AUX", "NUL"} {
		if strings.EqualFold(stem, device) {
			return true
		}
	}
	return false
}

// fold gives the same key for names that some file system takes for the same.
func fold(path string) string {
	if !strings.ContainsFunc(path, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(path)
	}
	return norm.NFC.String(cases.Fold().String(norm.NFD.String(path)))
}

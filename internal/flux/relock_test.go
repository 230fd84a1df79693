package flux

import (
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func TestRelock(t *testing.T) {
	const entry = "modules:\n  m:\n    version: 1.2.0\n    digest: D\n"
	digest := predicate.DigestOf(nil)
	for _, c := range []struct{ name, id, present, want string }{
		{"new", "m", "", newLockfile + entry},
		{"right already", "m", "modules: { m: {digest: 'D',   version: 1.2.0} }", "modules: { m: {digest: 'D',   version: 1.2.0} }"},
		{"comments only", "m", "# mine\n", "# mine\n" + newLockfile + entry},
		{"no modules yet", "m", "modules:\n", entry},
		{"entry is a scalar", "m", "modules:\n  m: 1.0.0\n", entry},
		{"Windows text", "m", "\uFEFFa: 1\r\n", "\uFEFFa: 1\r\n" + strings.ReplaceAll(entry, "\n", "\r\n")},
		{"YAML 1.1 scalars", "m", "a: [yes, 017, 1e3]\nb: 1:30\n", "a: [yes, 017, 1e3]\nb: 1:30\n" + entry},
		{"later documents", "m", "a: 1\n---\nb: 2\n", "a: 1\n" + entry + "---\nb: 2\n"},
		{"merge", "m", "a: &a {b: 1}\nc: {<<: *a}\n", "a: &a {b: 1}\nc: {<<: *a}\n" + entry},
		{"id like a boolean", "no", "a: 1\n", "a: 1\n" + strings.Replace(entry, " m:", ` "no":`, 1)},
		{"entry that an alias shares", "m", "modules:\n  m: &m {version: 1.0.0}\n  n: *m\n", ""},
		{"modules is a list", "m", "modules: [a]\n", ""},
		{"not a mapping", "m", "some notes\n", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			spelled := strings.NewReplacer("D", digest.String())
			got, err := Relock([]byte(spelled.Replace(c.present)), []Pin{{ID: c.id, Version: "1.2.0", Digest: digest}})
			if string(got) != spelled.Replace(c.want) || (c.want == "") != reason.IsRefusal(err) {
				t.Errorf("got %q, %v\nwant %q", got, err, c.want)
			}
		})
	}
}

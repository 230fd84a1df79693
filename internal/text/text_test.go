package text_test

import (
	"testing"

	"github.com/fluxseal/fluxseal/internal/text"
)

func TestDecode(t *testing.T) {
	for _, saved := range []string{"é", "\xef\xbb\xbfé", "\xff\xfe\xe9\x00", "\xfe\xff\x00\xe9"} {
		if got, err := text.Decode([]byte(saved)); err != nil || string(got) != "é" {
			t.Errorf("Decode(%q) = %q, %v", saved, got, err)
		}
	}
}

func TestEscape(t *testing.T) {
	for raw, want := range map[string]string{
		`café "x" C:\dir`: `café "x" C:\dir`,
		"a\x1b[2Jb":       `a\x1b[2Jb`,
		"a\n::error::b":   `a\n::error::b`,
		"a ##[error]b":    `a \x23#[error]b`,
		"a\u202eb\xff":    `a\u202eb\xff`,
	} {
		if got := text.Escape(raw); got != want {
			t.Errorf("Escape(%q) = %s, want %s", raw, got, want)
		}
	}
}

func TestShellWord(t *testing.T) {
	for raw, want := range map[string]string{"out/a.tgz": "out/a.tgz", "": "''", "a b": "'a b'", "it's $(x)": `'it'\''s $(x)'`} {
		if got := text.ShellWord(raw); got != want {
			t.Errorf("ShellWord(%q) = %s, want %s", raw, got, want)
		}
	}
}

func TestEscapeJSON(t *testing.T) {
	got := text.EscapeJSON([]byte("{\"é\":\"##[a\u009b\U000e0001\"}"))
	if want := `{"é":"\u0023#[a\u009b\udb40\udc01"}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

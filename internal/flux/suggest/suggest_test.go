package suggest

import (
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	for word, want := range map[string]string{"qeury": "query", "SEED": "seed", "worldRefs": "worldRef", "seen": "seed", "x": "", "budget": ""} {
		if got := Nearest(word, strings.FieldsSeq("seek seed query worldRef A")); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

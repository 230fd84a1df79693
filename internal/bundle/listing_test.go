package bundle

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/reason"
)

func TestNamesThatCannotGoTogether(t *testing.T) {
	for _, test := range []struct {
		first, second string
		want          reason.Code
	}{
		{"a/b/c", "a/b/d", ""},
		{"ß/é/x", "ß/é/y", ""},
		{"a/x", "a/x", NameCollision},
		{"a", "a/x", NameCollision},
		{"a/x", "a", NameCollision},
		{"a/b/x", "A/c/y", NameCollision},
		{"a/x", "A/é", NameCollision},
		{"ß/x", "ss/y", NameCollision},
		{"\u00e9/x", "e\u0301/y", NameCollision},
		{"a", "b/../a", UnsafeName},
		{"a", strings.Repeat("b/", 2048) + "c", UnsafeName},
	} {
		listing := NewListing(Limits{})
		if err := listing.Add(test.first, 0); err != nil {
			t.Fatal(err)
		}
		if err := listing.Add(test.second, 0); test.want == "" && err != nil || test.want != "" && !reason.Is(err, test.want) {
			t.Errorf("%+q and %+.20q: got %v, want %q", test.first, test.second, err, test.want)
		}
	}
}

func TestAFolderMemberNeedsASafeName(t *testing.T) {
	if err := NewListing(Limits{}).AddFolder("a/../b"); !reason.Is(err, UnsafeName) {
		t.Errorf("got %v", err)
	}
}

func TestEachLimitStopsAListing(t *testing.T) {
	for name, test := range map[string]struct {
		limits Limits
		add    func(l *Listing, i int) error
		fit    int
	}{
		"files":           {Limits{Files: 5}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i), 0) }, 5},
		"implied folders": {Limits{Files: 5}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i, "/a/b"), 0) }, 2},
		"folder members":  {Limits{Files: 5}, func(l *Listing, _ int) error { return l.AddFolder("") }, 6},
		"file paths":      {Limits{ManifestBytes: 12}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i, "abc"), 0) }, 3},
		"document paths":  {Limits{ManifestBytes: 30}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i, ".flux.yml"), 0) }, 3},
		"folder paths":    {Limits{ManifestBytes: 12}, func(l *Listing, _ int) error { return l.AddFolder("abcd") }, 3},
		"all documents":   {Limits{DocumentBytes: 9}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i, ".flux.yml"), 9) }, 8},
		"no overflow":     {Limits{Files: 1, DocumentBytes: math.MaxInt64}, func(l *Listing, i int) error { return l.Add(fmt.Sprint(i, ".flux.yml"), 9) }, 1},
	} {
		listing := NewListing(test.limits)
		for i := range test.fit {
			if err := test.add(listing, i); err != nil {
				t.Errorf("%s, number %d: %v", name, i+1, err)
			}
		}
		if err := test.add(listing, test.fit); !reason.Is(err, reason.LimitExceeded) {
			t.Errorf("%s, one too many: %v", name, err)
		}
	}
}

package verifier

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// These bound the work spent on telling why a text no longer matches its signature.
const (
	maxExplainedText       = 4 << 20
	maxExplainedStream     = 1 << 20
	maxExplainedSignatures = 8
	maxExplainedKeys       = 32
)

// A signedText is a file that an editor or a checkout may have saved differently since it was signed.
type signedText struct {
	name string
	data []byte
}

// A respelling is what a text would be had it been saved another way.
type respelling struct {
	data       []byte
	difference string
}

func respellings(data []byte) []respelling {
	if len(data) > maxExplainedText {
		return nil
	}
	const mark = "\ufeff"
	plain, _ := text.Decode(data)
	lf := bytes.ReplaceAll(plain, []byte("\r\n"), []byte("\n"))
	crlf := bytes.ReplaceAll(lf, []byte("\n"), []byte("\r\n"))
	all := []respelling{
		{data, ""},
		{plain, "as UTF-8 with no byte order mark"},
		{lf, "with LF line endings"},
		{crlf, "with CRLF line endings"},
		{append([]byte(mark), lf...), "with a byte order mark and LF line endings"},
		{append([]byte(mark), crlf...), "with a byte order mark and CRLF line endings"},
		{bytes.TrimSuffix(lf, []byte("\n")), "with no final line ending"},
		{append(slices.Clip(lf), '\n'), "with a final line ending"},
	}
	var distinct []respelling
	for _, r := range all {
		if !slices.ContainsFunc(distinct, func(seen respelling) bool { return bytes.Equal(seen.data, r.data) }) {
			distinct = append(distinct, r)
		}
	}
	return distinct[1:]
}

func errTextChanged(name string, r respelling) error {
	return reason.Refuse(TextChanged, "the %s was signed %s, and has since been saved another way", name, r.difference).
		WithHint("signatures cover exact bytes: copy the file again in binary mode, and keep git from converting it (-text in .gitattributes)")
}

// explainText gives a better reason to signatures that would verify but for how a text was saved.
// It never makes one count, and does nothing if enough others may.
func (v *Verifier) explainText(claims []*claim, trust keys.Trust, texts ...signedText) {
	if v.rule.CheckOwners(ownersOf(claims)) == nil {
		return
	}
	suspects := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool {
		return c.signature == nil || !reason.Is(c.err, keys.BadSignature) && !reason.Is(c.err, keys.UnknownSigner) && !reason.Is(c.err, keys.WrongSubject)
	})
	if len(suspects) == 0 {
		return
	}
	slices.SortFunc(suspects, func(a, b *claim) int { return cmp.Compare(a.report.File, b.report.File) })
	for _, t := range texts {
		for _, r := range respellings(t.data) {
			message := keys.MessageOf(r.data)
			for _, c := range suspects[:min(len(suspects), maxExplainedSignatures)] {
				if _, err := v.verify(c, trust, MaxKeyTrials/maxExplainedKeys, message); err == nil {
					c.err = errTextChanged(t.name, r)
				}
			}
		}
	}
}

// A head keeps the start of a stream, so that a short one can be looked at again.
type head struct {
	limit int
	data  []byte
	// cut is set once the stream is longer than the limit, and nothing is kept.
	cut bool
}

func (h *head) Write(p []byte) (int, error) {
	if h.cut = h.cut || len(h.data)+len(p) > h.limit; h.cut {
		h.data = nil
	} else {
		if len(h.data)+len(p) > cap(h.data) {
			h.data = slices.Grow(h.data, max(len(p), len(h.data))) // Doubling leaves less garbage than append.
		}
		h.data = append(h.data, p...)
	}
	return len(p), nil
}

package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// An ArtefactCheck looks for the artefacts that audit records name among a folder's files, by
// content, whatever they are called. Give its Visit method to [CheckOptions], then call Err.
//
// It fetches nothing, and does not judge what a proof says.
type ArtefactCheck struct {
	// These count records: those whose artefact is in the folder, those whose required artefact is
	// not, and those that name one that is not required, or name it by URI.
	Found   int64 `json:"found"`
	Missing int64 `json:"missing"`
	Skipped int64 `json:"skipped"`

	required []Kind
	present  map[predicate.Digest]bool
	// misnamed maps a digest in a file's name to the file, if the contents have another.
	misnamed map[predicate.Digest]string
	findings []reason.Finding
}

// NewArtefactCheck digests every regular file under folder. It will require the artefact of each
// record of the given kinds, except our own refusals. With no kinds it takes those whose artefacts
// are files: reported results and verifications.
func NewArtefactCheck(ctx context.Context, folder fs.FS, required ...Kind) (*ArtefactCheck, error) {
	if len(required) == 0 {
		required = []Kind{KindReported, KindVerify}
	}
	c := &ArtefactCheck{required: required, present: map[predicate.Digest]bool{}, misnamed: map[predicate.Digest]string{}}
	err := fs.WalkDir(folder, ".", func(name string, _ fs.DirEntry, err error) error {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		info, err := fs.Stat(folder, name)
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		return c.add(folder, name)
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *ArtefactCheck) add(folder fs.FS, name string) error {
	f, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.Copy(h, f); err != nil {
		return err
	}
	digest := predicate.Digest(h.Sum(nil))
	c.present[digest] = true
	for word := range strings.FieldsFuncSeq(path.Base(name), func(r rune) bool { return strings.ContainsRune(":.-_", r) }) {
		if claimed, err := predicate.ParseDigest("sha256:" + word); err == nil && claimed != digest {
			c.misnamed[claimed] = name
		}
	}
	return nil
}

// Visit looks for the artefact of one record.
func (c *ArtefactCheck) Visit(r *Record) {
	if r.Audit == nil || r.Audit.EvidenceArtefact == "" {
		return
	}
	digest, addressed := r.Audit.ArtefactDigest()
	// A digest of another length claims to address content as well, and can match none.
	addressed = addressed || strings.HasPrefix(r.Audit.EvidenceArtefact, "sha256:")
	switch {
	case addressed && c.present[digest]:
		c.Found++
	case !addressed || !slices.Contains(c.required, r.Kind) || r.Verdict == Refused || r.Verdict == Unchecked:
		c.Skipped++
	default:
		const maxFindings = 20
		if c.Missing++; c.Missing > maxFindings {
			return
		}
		finding := reason.Finding{File: c.misnamed[digest], Message: "no file has the digest"}
		if finding.File != "" {
			finding.Message = "its contents do not have the digest"
		}
		finding.Message += fmt.Sprintf(" %s, the artefact of %s record %d", r.Audit.EvidenceArtefact, r.Kind, r.Seq)
		c.findings = append(c.findings, finding)
	}
}

// Err refuses with [ArtefactMissing] if a required artefact was not found.
func (c *ArtefactCheck) Err() error {
	if c.Missing == 0 {
		return nil
	}
	return reason.Refuse(ArtefactMissing, "the artefact of %s is missing or changed", text.Count(c.Missing, "record")).WithFindings(c.findings...)
}

package plan

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxInputFiles is the most files that one input folder may hold.
const MaxInputFiles = 200_000

// The names under which a plan's parts are digested. A change in what is measured needs new ones.
const (
	stepTool            = "fluxseal.step.1"
	bundleProfile       = "fluxseal.bundle.1"
	authorizationDomain = "fluxseal.plan.1:AUTHORIZATION"
	presentationDomain  = "fluxseal.plan.1:PRESENTATION"
	// stepTrust is the document behind each node's trust program digest.
	stepTrust = `{"@version":"fluxseal.plan.1:TRUST","policy":"the one that the ledger stores"}`
)

// A toolCall is a step as an action of the type tool.call.1.
type toolCall struct {
	Type   string      `json:"action_type"`
	Target string      `json:"target"`
	Tool   string      `json:"tool"`
	Args   measurement `json:"args"`
}

// A measurement is all that is bound of a step. It holds the Step itself, so no member can be left out.
type measurement struct {
	Step   *Step                  `json:"step"`
	Inputs map[string]inputDigest `json:"input_digests,omitempty"`
	// Archive is set for one run of a step with a bundle, and not in the step's profile.
	Archive predicate.Digest `json:"archive_digest,omitzero"`
}

func (m measurement) call() (program.Action, error) {
	return program.ExactAction(toolCall{Type: "tool.call.1", Target: "local", Tool: stepTool, Args: m})
}

// allowed returns the action of the step's node.
func (m measurement) allowed() (program.Action, error) {
	m.Archive = predicate.Digest{}
	action, err := m.call()
	if m.Step.Bundle != nil {
		action = program.Action{Mode: program.Profile, ProfileID: bundleProfile, ProfileDigest: action.Digest}
	}
	return action, err
}

// A meter digests the files of a plan, each once.
type meter struct {
	plan  *Plan
	known map[string]inputDigest
}

func (p *Plan) newMeter() meter { return meter{p, map[string]inputDigest{}} }

func (m meter) step(ctx context.Context, s *Step) (measurement, error) {
	measured := measurement{Step: s, Inputs: map[string]inputDigest{}}
	for _, name := range s.Inputs {
		digest, ok := m.known[name]
		if !ok {
			var err error
			if digest, err = digestInput(ctx, m.plan.path(name)); err != nil {
				return measurement{}, unreadable(fmt.Sprintf("the input %s of step %s", name, s.ID), err)
			}
		}
		m.known[name], measured.Inputs[name] = digest, digest
	}
	return measured, nil
}

func unreadable(what string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return reason.Refuse(InputMissing, "%s is missing: %w", what, err).WithHint("paths in a plan start from the plan's own folder")
	}
	return fmt.Errorf("%s: %w", what, err)
}

// checkLeavesOut refuses a plan that would measure a ledger's files. They change with every run,
// and reading them can cost this process its locks on them.
func (p *Plan) checkLeavesOut(l *ledger.Ledger) error {
	file, err := filepath.EvalSymlinks(l.Name())
	if err != nil {
		return nil //nolint:nilerr // The ledger is no file.
	}
	places := []string{file + "-wal", file + "-shm", file}
	for dir := filepath.Dir(file); dir != places[len(places)-1]; dir = filepath.Dir(dir) {
		places = append(places, dir)
	}
	for _, input := range slices.Compact(slices.Sorted(slices.Values(p.Files()))) {
		if path, err := filepath.EvalSymlinks(input); err == nil && slices.Contains(places, path) {
			return reason.Refuse(InputHoldsLedger, "the input %s holds the ledger %s, which changes with every run", path, l.Name()).
				WithHint("list the files that the step needs, or keep the ledger elsewhere")
		}
	}
	return nil
}

// authorization returns the authorization digest of a version of the plan.
func (p *Plan) authorization(ctx context.Context, version int64) (predicate.Digest, error) {
	if p.Authorization == "" {
		return program.DomainDigest(authorizationDomain, struct {
			Plan    *Plan `json:"plan"`
			Version int64 `json:"version"`
		}{p, version})
	}
	digest, err := digestFile(ctx, p.path(p.Authorization))
	if err != nil {
		return digest, unreadable("the authorization "+p.Authorization, err)
	}
	return digest, nil
}

// An inputDigest is a file's SHA-256, or that of the names and digests of a folder's files.
type inputDigest struct {
	File   predicate.Digest `json:"file,omitzero"`
	Folder predicate.Digest `json:"folder,omitzero"`
}

func digestInput(ctx context.Context, path string) (inputDigest, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		digest, err := digestFile(ctx, path)
		return inputDigest{File: digest}, err
	}
	// Names may hold any byte but zero, so they are listed as they are and not in JSON.
	listing, count := sha256.New(), 0
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return inputDigest{}, err
	}
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if count++; count > MaxInputFiles {
			return reason.Refuse(reason.LimitExceeded, "it holds more than %d files", MaxInputFiles)
		}
		name, relErr := filepath.Rel(root, file)
		digest, err := digestFile(ctx, file)
		listing.Write(append([]byte(filepath.ToSlash(name)+"\x00"), digest[:]...))
		return cmp.Or(relErr, err)
	})
	return inputDigest{Folder: predicate.Digest(listing.Sum(nil))}, err
}

func digestFile(ctx context.Context, path string) (predicate.Digest, error) {
	// Opening a pipe could wait for ever, and it need not give the command what it gave us.
	if info, err := os.Stat(path); err != nil {
		return predicate.Digest{}, err
	} else if !info.Mode().IsRegular() {
		return predicate.Digest{}, reason.Refuse(InputNotAFile, "%s is not a regular file", path)
	}
	return copyFile(ctx, io.Discard, path)
}

// copyFile copies the file at path, and returns the digest of what it copied.
func copyFile(ctx context.Context, to io.Writer, path string) (predicate.Digest, error) {
	f, err := os.Open(path)
	if err != nil {
		return predicate.Digest{}, err
	}
	defer f.Close()
	const betweenChecks = 8 << 20
	h := sha256.New()
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(io.MultiWriter(h, to), f, betweenChecks)
		}
	}
	if !errors.Is(err, io.EOF) {
		return predicate.Digest{}, err
	}
	return predicate.Digest(h.Sum(nil)), nil
}

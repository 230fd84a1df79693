package verifier

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/archive"
	"github.com/fluxseal/fluxseal/internal/bundle"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A memberScan matches an archive's members with its manifest, which may come at any point.
type memberScan struct {
	Bundle
	options ReadOptions
	archive *archive.Reader
	listing *bundle.Listing
	hash    hash.Hash
	// early holds the files that came before the manifest.
	early    []scannedFile
	lastPath string
	sorted   bool
}

type scannedFile struct {
	predicate.File
	size int64
}

// notSeen stands in Sizes for a listed file that has not come yet.
const notSeen = -1

// readContents returns a bundle whose files match its manifest one to one.
func readContents(r io.Reader, options ReadOptions) (*Bundle, error) {
	members, err := archive.NewReader(r, options.Limits.OrDefault().Bytes)
	if err != nil {
		return nil, err
	}
	defer members.Close()
	s := &memberScan{
		Bundle:  Bundle{Documents: map[string][]byte{}},
		options: options,
		archive: members,
		listing: bundle.NewListing(options.Limits),
		hash:    sha256.New(),
		sorted:  true,
	}
	for {
		member, err := members.Next()
		if errors.Is(err, io.EOF) {
			return s.finish()
		}
		if err == nil {
			err = s.add(member)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *memberScan) add(member archive.Member) error {
	path, err := s.pathOf(member)
	if err != nil {
		return err
	}
	s.sorted = s.sorted && path > s.lastPath && len(member.Name) == len(s.Name)+len("/")+len(path)
	s.lastPath = path
	switch {
	case member.Dir:
		return s.listing.AddFolder(path)
	case path == predicate.ManifestName:
		return s.addManifest(member.Size)
	default:
		return s.addFile(path, member.Size)
	}
}

// pathOf returns a member's path below the top folder, which the first member names.
func (s *memberScan) pathOf(member archive.Member) (string, error) {
	elements := slices.DeleteFunc(strings.Split(member.Name, "/"), func(e string) bool { return e == "" || e == "." })
	if strings.HasPrefix(member.Name, "/") || slices.Contains(elements, "..") {
		return "", reason.Refuse(UnsafeName, "the archive's member %q leads out of the folder that it is unpacked in", member.Name)
	}
	if len(elements) == 0 || len(elements) == 1 && !member.Dir {
		return "", reason.Refuse(OutsideBundle, "the archive's member %q is not inside a top folder", member.Name).
			WithHint("a bundle's files lie in one folder, named after it")
	}
	if s.Name == "" {
		if err := bundle.CheckName(elements[0]); err != nil {
			return "", err
		}
		s.Name = elements[0]
	}
	if elements[0] != s.Name {
		return "", reason.Refuse(OutsideBundle, "the archive has a second top folder, %q, beside %q", elements[0], s.Name)
	}
	return strings.Join(elements[1:], "/"), nil
}

func (s *memberScan) addManifest(size int64) (err error) {
	if s.Manifest != nil {
		return reason.Refuse(NameCollision, "%q is in the archive twice", predicate.ManifestName)
	}
	if err := s.options.Limits.CheckManifest(size); err != nil {
		return err
	}
	if s.ManifestBytes, err = s.readWhole(predicate.ManifestName, size); err != nil {
		return err
	}
	if s.Manifest, err = predicate.ParseManifest(s.ManifestBytes); err != nil {
		return err
	}
	s.Sizes = slices.Repeat([]int64{notSeen}, len(s.Manifest.Files))
	for _, file := range s.early {
		if err := s.match(file); err != nil {
			return err
		}
	}
	return nil
}

func (s *memberScan) addFile(path string, size int64) (err error) {
	if err := s.listing.Add(path, size); err != nil {
		return err
	}
	file := scannedFile{predicate.File{Path: path}, size}
	if s.Manifest != nil {
		// There is no need to inflate what could only be refused.
		if _, listed := s.Manifest.Files.Find(path); !listed {
			return unlisted(path)
		}
	}
	if flux.IsInput(path) {
		s.Documents[path], err = s.readWhole(path, size)
		file.Digest = predicate.DigestOf(s.Documents[path])
	} else {
		s.hash.Reset()
		err = s.copyMember(path, s.hash)
		s.hash.Sum(file.Digest[:0])
	}
	if err != nil {
		return err
	}
	if s.Manifest == nil {
		s.early = append(s.early, file)
		return nil
	}
	return s.match(file)
}

func (s *memberScan) readWhole(path string, size int64) ([]byte, error) {
	contents := bytes.NewBuffer(make([]byte, 0, size))
	err := s.copyMember(path, contents)
	return contents.Bytes(), err
}

// copyMember writes the current member to w, and to the stage if there is one.
func (s *memberScan) copyMember(path string, w io.Writer) error {
	if s.options.Stage == nil {
		_, err := s.archive.WriteTo(w)
		return err
	}
	staged, err := s.options.Stage.create(path)
	if err != nil {
		return err
	}
	_, err = s.archive.WriteTo(io.MultiWriter(w, staged))
	return errors.Join(err, staged.Close())
}

func (s *memberScan) match(file scannedFile) error {
	i, listed := s.Manifest.Files.Find(file.Path)
	if !listed {
		return unlisted(file.Path)
	}
	if want := s.Manifest.Files[i].Digest; file.Digest != want {
		return reason.Refuse(FileChanged, "%q has the digest %s, but the manifest lists %s", file.Path, file.Digest, want).
			WithHint("the file changed after packing, if only in its line endings; do not use this archive")
	}
	s.Sizes[i] = file.size
	return nil
}

func (s *memberScan) finish() (*Bundle, error) {
	if s.Manifest == nil {
		return nil, reason.Refuse(predicate.ManifestInvalid, "the archive has no %s in its top folder", predicate.ManifestName).
			WithHint("it is not a FLUX bundle; make one with 'fluxseal pack'")
	}
	if i := slices.Index(s.Sizes, notSeen); i >= 0 {
		return nil, reason.Refuse(FileMissing, "the manifest lists %q, which is not in the archive", s.Manifest.Files[i].Path).
			WithHint("the file was removed after packing; do not use this archive")
	}
	if folder, found := s.listing.EmptyFolder(); found {
		return nil, unlisted(folder + "/")
	}
	s.Canonical, s.Warnings = s.sorted && s.archive.Canonical(), s.listing.Warnings
	checked := s.Bundle
	return &checked, nil
}

func unlisted(path string) error {
	return reason.Refuse(FileUnlisted, "the archive holds %q, which the manifest does not list", path).
		WithHint("it was added after packing; do not use this archive")
}

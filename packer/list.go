package packer

import (
	"context"
	"crypto/sha256"

	"github.com/fluxseal/fluxseal/predicate"
)

// List returns the files that packing the folder dir would take, with their digests. It validates
// nothing, so it also serves to compare a folder that is being worked on with an archive.
func List(ctx context.Context, dir string, options Options) (predicate.Files, error) {
	folder, err := openFolder(dir, options)
	if err != nil {
		return nil, err
	}
	s, err := scan(ctx, folder, nil, options)
	if err != nil {
		return nil, err
	}
	listed := make(predicate.Files, len(s.files))
	err = onAllCores(ctx, len(s.files), func() func(int) error {
		buffer, hash := make([]byte, pieceSize), sha256.New()
		return func(i int) error {
			if !s.files[i].info.Mode().IsRegular() {
				return notRegular(s.files[i])
			}
			hash.Reset()
			err := s.read(s.files[i], buffer, func(piece []byte) error {
				hash.Write(piece)
				return ctx.Err()
			})
			listed[i] = predicate.File{Path: s.files[i].path, Digest: predicate.Digest(hash.Sum(nil))}
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	return listed, nil
}

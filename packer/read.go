package packer

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/reason"
)

// pieceSize is how much of a file is read at once. The first piece is searched for a private key.
const pieceSize = 256 << 10

// read passes a file's contents to use, in pieces of at most len(buffer). It fails unless the file
// is still the one that the scan found, and is unchanged after the last byte.
func (s *source) read(file sourceFile, buffer []byte, use func(piece []byte) error) error {
	f, err := s.folder.Open(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return changed(file.path)
	} else if err != nil {
		return err
	}
	defer f.Close()

	for left := file.info.Size(); left > 0; {
		n, err := io.ReadFull(f, buffer[:min(left, int64(len(buffer)))])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return changed(file.path)
		} else if err != nil {
			return err
		}
		if err := use(buffer[:n]); err != nil {
			return err
		}
		left -= int64(n)
	}

	now, err := f.Stat()
	if err != nil {
		return err
	}
	_, onDisk := s.folder.(diskFolder)
	if now.Size() != file.info.Size() || !now.ModTime().Equal(file.info.ModTime()) || onDisk && !os.SameFile(now, file.info) {
		return changed(file.path)
	}
	return nil
}

func changed(path string) error {
	return reason.CannotCheck(SourceChanged, "%q changed while it was being read", path).
		WithHint("wait until nothing writes to the folder, and try again")
}

// readDocuments returns the validator's inputs. Their sizes must have been checked.
func (s *source) readDocuments(ctx context.Context) (flux.Source, error) {
	documents := flux.Source{Files: map[string][]byte{}, Paths: make([]string, 0, len(s.files)+len(s.emptyFolders))}
	var inputs []sourceFile
	for _, file := range s.files {
		documents.Paths = append(documents.Paths, file.path)
		if flux.IsInput(file.path) {
			inputs = append(inputs, file)
			documents.Files[file.path] = make([]byte, file.info.Size())
		}
	}
	documents.Paths = append(documents.Paths, s.emptyFolders...)

	return documents, onAllCores(ctx, len(inputs), func() func(int) error {
		return func(i int) error {
			// The buffer is as long as the file, so it is left holding all of it.
			return s.read(inputs[i], documents.Files[inputs[i].path], func([]byte) error { return nil })
		}
	})
}

// onAllCores does the jobs 0 to count-1, with one worker from newWorker on each core.
func onAllCores(ctx context.Context, count int, newWorker func() func(job int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), count) {
		group.Go(func() error {
			work := newWorker()
			for job := int(taken.Add(1)) - 1; job < count && ctx.Err() == nil; job = int(taken.Add(1)) - 1 {
				if err := work(job); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

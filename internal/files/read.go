package files

import (
	"io"
	"io/fs"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/fluxseal/fluxseal/reason"
)

// Read returns the file at path, or refuses it if it holds more than limit bytes.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f, path, limit)
}

// SizeOf returns the size of the regular file that r reads, or 0 if it is anything else.
func SizeOf(r io.Reader) int64 {
	if f, ok := r.(fs.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return 0
}

// ReadAll is [Read] for a stream. The name is used in the refusal.
func ReadAll(r io.Reader, name string, limit int64) ([]byte, error) {
	if SizeOf(r) <= limit {
		data, err := io.ReadAll(io.LimitReader(r, limit+1))
		if err != nil {
			return nil, err
		}
		if int64(len(data)) <= limit {
			return data, nil
		}
	}
	return nil, reason.Refuse(reason.LimitExceeded, "%s is larger than the limit of %s", name, humanize.IBytes(uint64(limit)))
}

package main

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/verifier"
)

// readFlags are the flags of every command that reads a bundle's files or archive.
type readFlags struct {
	limits  verifier.Limits
	schemas folderFlag
}

func (f *readFlags) add(cmd *cobra.Command) {
	f.limits = verifier.Limits{}.OrDefault()
	flags := cmd.Flags()
	flags.Var(&f.schemas, "schemas", "read published schemas for other FLUX and FLUID versions from `DIR`")
	flags.Var((*countFlag)(&f.limits.Files), "max-files", "refuse a bundle of more than `N` files")
	flags.Var((*sizeFlag)(&f.limits.Bytes), "max-bytes", "refuse a bundle that unpacks to more than `SIZE`")
	flags.Var((*sizeFlag)(&f.limits.ManifestBytes), "max-manifest-bytes", "refuse a manifest over `SIZE`")
	flags.Var((*sizeFlag)(&f.limits.DocumentBytes), "max-document-bytes", "refuse a file of documents over `SIZE`, or all over 8 times that")
}

func (f *readFlags) options() verifier.ReadOptions {
	return verifier.ReadOptions{Limits: f.limits, Schemas: f.schemas.fs}
}

// A sizeFlag is a positive number of bytes, such as 1048576 or 1MiB.
type sizeFlag int64

func (s *sizeFlag) Type() string   { return "size" }
func (s *sizeFlag) String() string { return humanize.IBytes(uint64(*s)) }

func (s *sizeFlag) Set(value string) error {
	size, err := humanize.ParseBytes(value)
	if err != nil || size == 0 || size > math.MaxInt64>>4 {
		return errors.New("want a size such as 500MiB or 32GiB")
	}
	*s = sizeFlag(size)
	return nil
}

// A countFlag is a positive number.
type countFlag int

func (c *countFlag) Type() string   { return "count" }
func (c *countFlag) String() string { return strconv.Itoa(int(*c)) }

func (c *countFlag) Set(value string) error {
	count, err := strconv.Atoi(value)
	if err != nil || count < 1 {
		return errors.New("want a whole number from 1 up")
	}
	*c = countFlag(count)
	return nil
}

// A folderFlag is a folder that exists.
type folderFlag struct {
	path string
	fs   fs.FS
}

func (f *folderFlag) Type() string   { return "folder" }
func (f *folderFlag) String() string { return f.path }

func (f *folderFlag) Set(value string) error {
	if info, err := os.Stat(value); err != nil || !info.IsDir() {
		return errors.New("no such folder")
	}
	*f = folderFlag{value, os.DirFS(value)}
	return nil
}

package main

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// noteSignatures lists the signatures of a refusal, unless its message says all that there is to say of them.
func (a *app) noteSignatures(tally verifier.Tally, err error) {
	saysMore := func(s verifier.Signature) bool { return s.Message != reason.Of(err).Message }
	if !a.json && err != nil && len(tally.Signatures) > 1 && slices.ContainsFunc(tally.Signatures, saysMore) {
		showSignatures(tally, a.notef)
	}
}

func showSignatures(tally verifier.Tally, printf func(string, ...any)) {
	for _, s := range tally.Signatures {
		if !s.Counted {
			continue
		}
		who := s.Fingerprint
		switch {
		case s.Identity != nil:
			who = s.Identity.String()
		case len(s.Principals) > 0:
			who = strings.Join(s.Principals, ",") + " " + who
		}
		if s.Retired != "" {
			who += "; retired, but " + s.Retired
		}
		switch {
		case s.KeyID == s.Fingerprint || s.Identity != nil && s.KeyID == s.Identity.Subject:
			printf("  signed   by %s, in %s", who, s.File)
		case s.KeyID == s.Owner:
			printf("  signed   by %s (%s), in %s", s.Owner, who, s.File)
		default:
			printf("  signed   by %s with %s (%s), in %s", s.Owner, s.KeyID, who, s.File)
		}
	}
	for _, s := range tally.Signatures {
		if s.Reason == verifier.DuplicateKey {
			printf("  again    by %s, in %s", s.KeyID, s.File)
		} else if !s.Counted {
			printf("  ignored  %s: %s [%s]", s.File, s.Message, s.Reason)
		}
	}
}

// readSignatures returns nil for no paths. A file that is too large is a signature that does not count.
func (a *app) readSignatures(paths []string) ([]verifier.SignatureFile, error) {
	var signatures []verifier.SignatureFile
	for _, path := range paths {
		f, err := a.open(path)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(f, keys.MaxSignatureFileSize+1))
		if f.Close(); err != nil {
			return nil, err
		}
		signatures = append(signatures, verifier.SignatureFile{Name: path, Data: data})
	}
	return signatures, nil
}

// expectFlags say which bundle is wanted.
type expectFlags struct {
	name, root string
	cmd        *cobra.Command
}

func (f *expectFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().StringVar(&f.name, "expect-name", "", "refuse a bundle whose signed `NAME` is another")
	cmd.Flags().StringVar(&f.root, "expect-root", "", "refuse a bundle whose Merkle root is not `sha256:HEX`")
}

func (f *expectFlags) parse() (expect verifier.Expect, err error) {
	expect.Name = f.name
	if f.root != "" {
		if expect.Root, err = predicate.ParseDigest(f.root); err != nil {
			return expect, reason.Misuse("--expect-root: %v", err)
		}
		if expect.Root.IsZero() { // The library would take it for no expectation.
			return expect, reason.Refuse(verifier.RootMismatch, "no bundle has the expected Merkle root %s", f.root)
		}
	}
	return expect, refuseEmptyFlags(f.cmd, "expect-name", "expect-root")
}

// A recording opens the ledger in the background, while the input is being read.
type recording struct {
	flags   *ledgerFlags
	open    func() (*ledger.Ledger, error)
	opening sync.WaitGroup
}

func (a *app) recordTo(ctx context.Context, flags *ledgerFlags) *recording {
	return &recording{flags: flags, open: sync.OnceValues(func() (*ledger.Ledger, error) { return flags.open(ctx, a, ledger.Create) })}
}

// start is called once the command line is known to make sense, so that a typo creates no ledger.
func (r *recording) start() verifier.Options {
	if r.flags.off {
		return verifier.Options{NoLedger: true}
	}
	r.opening.Go(func() { _, _ = r.open() }) // The verifier reports a failure, when it needs the ledger.
	return verifier.Options{OpenLedger: r.open}
}

// wait returns once the opening has printed all that it will.
func (r *recording) wait() { r.opening.Wait() }

func (r *recording) close() {
	r.wait()
	r.flags.close()
}

func (a *app) policyVerifier(flags *policyFlags, recording *recording) (*verifier.Verifier, error) {
	p, err := flags.load(a)
	if err != nil {
		return nil, err
	}
	return verifier.New(p, recording.start())
}

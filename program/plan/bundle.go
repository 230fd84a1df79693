package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// Archive is what a step with a bundle is to be run on.
type Archive struct {
	Path string
	// Signatures, unless it is nil, replaces those beside the archive.
	Signatures []verifier.SignatureFile
	Read       verifier.ReadOptions
}

// A privateCopy is an archive in a folder of its own. It is made before the archive is verified, so
// whoever can write the original cannot change what the command gets.
type privateCopy struct {
	dir, path string
	// lock, where there is one, is held on dir for as long as the copy may be in use.
	lock   *os.File
	digest predicate.Digest
	// verified is set by a pass.
	verified *verifier.Result
}

const ownerMayRead = 0o400

func copyArchive(ctx context.Context, original string) (_ *privateCopy, err error) {
	if info, err := os.Stat(original); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, reason.Refuse(InputNotAFile, "the bundle %s is not a regular file", original).WithHint("name the archive, NAME%s", predicate.ArchiveSuffix)
	}
	removeAbandonedCopies()
	c := &privateCopy{}
	if c.dir, err = os.MkdirTemp("", copyPrefix()); err != nil {
		return nil, err
	}
	c.lock = lockFolder(c.dir, true)
	defer func() {
		if err != nil {
			c.remove()
		}
	}()
	// The command runs in another folder, so the path must not depend on ours.
	if c.path, err = filepath.Abs(filepath.Join(c.dir, "unverified")); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(c.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, ownerMayRead)
	if err != nil {
		return nil, err
	}
	c.digest, err = copyFile(ctx, f, original)
	return c, cmp.Or(err, f.Close())
}

func (c *privateCopy) remove() {
	os.RemoveAll(c.dir)
	c.lock.Close()
}

// copyPrefix names the host, because hosts that share a temporary folder may not see each other's locks.
func copyPrefix() string {
	host, _ := os.Hostname() // Without a name, all hosts are one.
	return "fluxseal-bundle-" + predicate.DigestOf([]byte(host)).Hex()[:8] + "-"
}

// removeAbandonedCopies removes those whose runner was killed, and whose command has ended.
func removeAbandonedCopies() {
	entries, _ := os.ReadDir(os.TempDir()) // What cannot be seen stays.
	prefix := copyPrefix()
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		dir := filepath.Join(os.TempDir(), entry.Name())
		if lock := lockFolder(dir, false); lock != nil {
			// An empty one may be about to be locked.
			if names, _ := lock.Readdirnames(1); len(names) > 0 {
				os.RemoveAll(dir)
			}
			lock.Close()
		}
	}
}

// verify holds the copy to the ledger's policy and to the step. After a pass the copy has the
// bundle's own name, with the signatures that counted beside it, ready to be published.
func (c *privateCopy) verify(ctx context.Context, l *ledger.Ledger, archive *Archive, want *Bundle) error {
	v, err := verifier.ForLedger(ctx, l)
	if err != nil {
		return err
	}
	signatures := archive.Signatures
	if signatures == nil {
		if signatures, err = verifier.FindSignatures(archive.Path, want.Name); err != nil {
			return err
		}
	}
	f, err := os.Open(c.path)
	if err != nil {
		return err
	}
	result, err := v.Archive(ctx, f, signatures, verifier.ArchiveOptions{Read: archive.Read, Expect: verifier.Expect{Name: want.Name, Root: want.Root}})
	if err := cmp.Or(err, f.Close()); err != nil {
		return fmt.Errorf("%s: %w", archive.Path, err)
	}
	if result.ArchiveDigest != c.digest {
		return reason.Refuse(admission.BindingMismatch, "the private copy of %s was changed while it was verified", archive.Path)
	}
	named := filepath.Join(filepath.Dir(c.path), filepath.Base(result.Name+predicate.ArchiveSuffix))
	if err := os.Rename(c.path, named); err != nil {
		return err
	}
	c.path, c.verified = named, result
	return c.addSignatures(signatures)
}

func (c *privateCopy) addSignatures(files []verifier.SignatureFile) error {
	for _, file := range files {
		counted := func(s verifier.Signature) bool {
			return s.Counted && (s.File == file.Name || strings.HasPrefix(s.File, file.Name+"#"))
		}
		if !slices.ContainsFunc(c.verified.Signatures, counted) {
			continue
		}
		// An exclusive write keeps a signature file that is named like the archive from replacing it.
		f, err := os.OpenFile(filepath.Join(c.dir, filepath.Base(file.Name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, ownerMayRead)
		if errors.Is(err, os.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		_, err = f.Write(file.Data)
		if err := cmp.Or(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// checkStillTrusted refuses, in the transaction that begins a step, a pass that has been overtaken
// by a change of policy or by a signer's revocation.
func (c *privateCopy) checkStillTrusted(tx *ledger.Tx) error {
	trust, err := tx.Policy()
	if err != nil {
		return err
	}
	overtaken := trust.Policy.Digest() != c.verified.Policy.Digest
	for _, signature := range c.verified.Signatures {
		if !signature.Counted {
			continue
		}
		signer, listed := trust.Policy.Signer(signature.KeyID)
		overtaken = overtaken || !listed || trust.Standing(signer).Status != policy.Active ||
			!signature.Key.IsZero() && trust.IsRevoked(policy.KeyFingerprints(signature.Key)...) ||
			signature.Identity != nil && trust.IsRevoked(policy.IdentityFingerprint(signature.Identity.Issuer, signature.Identity.Subject))
	}
	if overtaken {
		return reason.Refuse(admission.CurrentnessRefused, "what the ledger trusts has changed since the bundle was verified").WithHint("nothing started; run the step again")
	}
	return nil
}

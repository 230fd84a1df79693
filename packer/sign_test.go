package packer_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

func seededSigner(seed byte) keys.Signer {
	signer, err := keys.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
	if err != nil {
		log.Fatal(err)
	}
	return signer
}

func archiveToSign() *bytes.Buffer {
	var archive bytes.Buffer
	if _, err := packer.PackFS(context.Background(), os.DirFS("../examples/library-renewals"), &archive, packer.Options{Name: "renewals"}); err != nil {
		log.Fatal(err)
	}
	return &archive
}

func ExampleSign() {
	signer := seededSigner(1) // See keys.Open for key files, agents and plugins.
	signed, err := packer.Sign(context.Background(), "renewals.flux.tgz", archiveToSign(), verifier.ReadOptions{}, packer.SignOptions{
		Signers: []keys.Signer{signer},
		Formats: []keys.Format{keys.Sigstore, keys.SSH, keys.Raw},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, signature := range signed.Signatures {
		fmt.Println(strings.Replace(signature.Path, signer.Public().Tag(), "TAG", 1), "signs the", signature.Subject)
	}
	// Output:
	// renewals.TAG.sigstore.json signs the statement
	// renewals.TAG.ssh.sig signs the manifest
	// renewals.TAG.ssh-archive.sig signs the archive
	// renewals.TAG.raw.sig signs the manifest
}

type unwillingSigner struct{ keys.Signer }

func (unwillingSigner) Sign(context.Context, []byte) ([]byte, error) {
	return nil, reason.CannotCheck(keys.SignerUnavailable, "not today")
}

func TestSignIsAllOrNothing(t *testing.T) {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "ledger.db"), ledger.Create)
	if err != nil {
		t.Fatal(err)
	}
	l, dir := ledger.Open(db, ledger.Options{}), t.TempDir()
	sign := func(wantFiles int, signers ...keys.Signer) (*packer.Signed, error) {
		t.Helper()
		signed, err := packer.Sign(t.Context(), "a.tgz", archiveToSign(), verifier.ReadOptions{}, packer.SignOptions{Signers: signers, Dir: dir, Ledger: l})
		if entries, _ := os.ReadDir(dir); len(entries) != wantFiles || err != nil && signed.Signatures != nil {
			t.Fatalf("after %v: the folder holds %v, want %d files", err, entries, wantFiles)
		}
		return signed, err
	}
	if _, err := sign(0, seededSigner(1), unwillingSigner{seededSigner(2)}); !reason.Is(err, keys.SignerUnavailable) {
		t.Errorf("got %v", err)
	}
	signed, err := sign(2, seededSigner(1), seededSigner(2), seededSigner(1))
	if err != nil || len(signed.Signatures) != 2 {
		t.Fatalf("got %+v, %v", signed, err)
	}
	err = l.View(t.Context(), func(tx *ledger.Tx) error {
		failed, failedErr := tx.Record(0)
		passed, passedErr := tx.Record(1)
		if err := errors.Join(failedErr, passedErr); err != nil {
			return err
		}
		if failed.Verdict != ledger.Unchecked || len(failed.Evidence) != 0 || passed.Digests[0] != signed.Bundle.ArchiveDigest || len(passed.Signers) != 2 {
			t.Errorf("got the records %+v and %+v", failed, passed)
		}
		for _, signature := range signed.Signatures {
			written, _ := os.ReadFile(signature.Path)
			if _, err := tx.Evidence(predicate.DigestOf(written)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}

	l.Close()
	if _, err := sign(2, seededSigner(3)); err == nil {
		t.Error("signed without a record")
	}
}

func TestSignReplacesALinkInsteadOfItsTarget(t *testing.T) {
	dir, signer := t.TempDir(), seededSigner(1)
	theirs := filepath.Join(dir, "theirs.sigstore.json")
	if err := os.Symlink(theirs, filepath.Join(dir, "renewals."+signer.Public().Tag()+".sigstore.json")); err != nil {
		t.Skip(err)
	}
	if _, err := packer.Sign(t.Context(), "a.tgz", archiveToSign(), verifier.ReadOptions{}, packer.SignOptions{Signers: []keys.Signer{signer}, Dir: dir}); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(theirs); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the link was followed: %v", err)
	}
}

func TestMisuseIsFoundBeforeAnythingIsRead(t *testing.T) {
	signer, unread := seededSigner(1), iotest.ErrReader(errors.New("it was read"))
	const timestamps = "unknown:///timestamp"
	_, noKey := packer.Sign(t.Context(), "b", unread, verifier.ReadOptions{}, packer.SignOptions{})
	_, archive := packer.Sign(t.Context(), "b", unread, verifier.ReadOptions{},
		packer.SignOptions{Signers: []keys.Signer{signer}, Formats: []keys.Format{keys.Raw}, TimestampURL: timestamps})
	_, blob := packer.SignBlob(t.Context(), "b", unread, packer.BlobOptions{Signer: signer, Format: keys.Raw, SignOptions: keys.SignOptions{TimestampURL: timestamps}})
	for name, err := range map[string]error{"no key": noKey, "a raw signature on an archive": archive, "a raw signature on a blob": blob} {
		if !reason.Is(err, reason.InvalidUsage) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

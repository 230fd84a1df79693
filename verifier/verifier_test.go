package verifier_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/internal/testenv/sigstoretest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// privateKeyNamed returns the same key for the same name: P-256, or Ed25519 if the name starts with "ed-".
func privateKeyNamed(name string) crypto.Signer {
	secret := sha256.Sum256([]byte(name))
	if strings.HasPrefix(name, "ed-") {
		return ed25519.NewKeyFromSeed(secret[:])
	}
	return must(ecdsa.ParseRawPrivateKey(elliptic.P256(), secret[:]))
}

func signerNamed(name string) keys.Signer { return must(keys.NewSigner(privateKeyNamed(name))) }

// policyOf takes entries such as "a" or "a, status: REVOKED", each with the key of its id.
func policyOf(serial int, rule string, entries ...string) *policy.Policy {
	source := fmt.Appendf(nil, "version: 1\nname: acme\nserial: %d\nbundles: {%s}\nkeys:\n", serial, rule)
	for _, entry := range entries {
		id, _, _ := strings.Cut(entry, ",")
		source = fmt.Appendf(source, "- {public_key: %s, id: %s}\n", signerNamed(id).Public().SSH(), entry)
	}
	return must(policy.Parse(source))
}

func unrecorded(p *policy.Policy) *verifier.Verifier {
	return must(verifier.New(p, verifier.Options{NoLedger: true}))
}

type release struct {
	*verifier.Bundle
	archive []byte
}

func packRelease(t testing.TB, name string) release {
	var archive bytes.Buffer
	source := os.DirFS(filepath.Join(testenv.Root(t), "examples", "library-renewals"))
	return release{must(packer.PackFS(t.Context(), source, &archive, packer.Options{Name: name})).Bundle, archive.Bytes()}
}

func signBytes(name string, format keys.Format, data []byte) verifier.SignatureFile {
	signed := must(keys.Sign(context.Background(), signerNamed(name), format, keys.MessageOf(data), keys.SignOptions{}))
	return verifier.SignatureFile{Name: name + "." + string(format), Data: signed.File}
}

func signStatement(name string, s *predicate.Statement) verifier.SignatureFile {
	return signBytes(name, keys.Envelope, must(s.Bytes()))
}

func (r release) verify(t testing.TB, v *verifier.Verifier, signatures ...verifier.SignatureFile) (*verifier.Result, error) {
	return v.Archive(t.Context(), bytes.NewReader(r.archive), signatures, verifier.ArchiveOptions{})
}

// wantCode takes "" for a pass.
func wantCode(t testing.TB, what string, err error, want reason.Code) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !reason.Is(err, want) {
		t.Errorf("%s: got %#v, want %q", what, reason.Of(err), want)
	}
}

func TestForgottenArgumentsAreErrors(t *testing.T) {
	p := policyOf(1, "", "a")
	for name, err := range map[string]error{
		"no policy":        second(verifier.New(nil, verifier.Options{NoLedger: true})),
		"no ledger":        second(verifier.New(p, verifier.Options{})),
		"ledger and none":  second(verifier.New(p, verifier.Options{NoLedger: true, Ledger: &ledger.Ledger{}})),
		"no agent policy":  second(verifier.NewGate(nil, verifier.Options{NoLedger: true})),
		"empty pin":        second(verifier.ForPin(verifier.Pin{}, verifier.Options{NoLedger: true})),
		"rootless pin":     second(verifier.ForPin(verifier.Pin{Identity: keys.Identity{Issuer: "i", Subject: "s"}}, verifier.Options{NoLedger: true})),
		"no SSH principal": second(unrecorded(p).CheckSSH(t.Context(), nil, verifier.SSHRequest{Namespace: "git"})),
	} {
		wantCode(t, name, err, reason.InvalidUsage)
	}
	r := packRelease(t, "b")
	wantCode(t, "no signatures", second(r.verify(t, unrecorded(p))), verifier.NoSignature)
	wantCode(t, "empty policy", second(r.verify(t, unrecorded(policyOf(1, "")), signStatement("a", r.Statement()))), keys.UnknownSigner)
}

func second[T any](_ T, err error) error { return err }

func TestEachFormatCoversEachPart(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", "a"))
	for covers, data := range map[verifier.Coverage][]byte{
		verifier.CoversManifest: r.ManifestBytes, verifier.CoversStatement: must(r.Statement().Bytes()), verifier.CoversArchive: r.archive,
	} {
		for _, format := range []keys.Format{keys.Sigstore, keys.Legacy, keys.SSH, keys.Raw} {
			if result, err := r.verify(t, v, signBytes("a", format, data)); err != nil || result.Signatures[0].Covers != covers || result.Bundle == nil {
				t.Errorf("%s over the %s: %v, %+v", format, covers, err, result.Signatures)
			}
		}
	}
}

// numbered returns the ids PREFIX0, PREFIX1 and so on.
func numbered(prefix string, count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint(prefix, i)
	}
	return ids
}

func TestAFileNameOnlySuggestsAKey(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", numbered("ed-", 12)...))
	for _, named := range []string{"ed-0", "ed-1", signerNamed("ed-1").Public().Tag(), "stranger"} {
		signature := signBytes("ed-0", keys.Raw, r.ManifestBytes)
		signature.Name = "b." + named + ".raw.sig"
		if result, err := r.verify(t, v, signature); err != nil || result.Signatures[0].KeyID != "ed-0" {
			t.Errorf("named after %s: %v, %+v", named, err, result.Signatures)
		}
	}
}

func TestAFloodIsNotSearchedKeyByKey(t *testing.T) {
	const listed = 512
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", append(numbered("ed-", listed), "p256")...))
	bare := func(signer, name string) verifier.SignatureFile {
		return verifier.SignatureFile{Name: name, Data: signBytes(signer, keys.Raw, r.ManifestBytes).Data}
	}
	flood := slices.Repeat([]verifier.SignatureFile{bare("ed-stranger", "stray")}, verifier.MaxKeyTrials/listed)
	for _, test := range []struct {
		signature verifier.SignatureFile
		want      reason.Code
	}{
		{bare("ed-7", "b.sig"), reason.LimitExceeded},
		{bare("ed-7", "b.ed-7.sig"), ""},
		{bare("ed-7", "b."+signerNamed("ed-7").Public().Tag()+".raw.sig"), ""},
		{bare("p256", "b.sig"), ""},
		{verifier.SignatureFile{Name: "bundle", Data: signBytes("ed-7", keys.Sigstore, r.ManifestBytes).Data}, ""},
		{verifier.SignatureFile{Name: "envelope", Data: signStatement("ed-7", r.Statement()).Data}, ""},
		{verifier.SignatureFile{Name: "ssh", Data: signBytes("ed-7", keys.SSH, r.ManifestBytes).Data}, ""},
	} {
		_, err := r.verify(t, v, append(flood, test.signature)...)
		if wantCode(t, test.signature.Name, err, test.want); reason.IsRefusal(err) {
			t.Errorf("%s was refused unseen", test.signature.Name)
		}
	}
}

func TestSignaturesAreCapped(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", "a"))
	const each = 64
	envelope := `{"payloadType":"x","payload":"eA==","signatures":[` + strings.Repeat(`{"sig":"eA=="},`, each-1) + `{"sig":"eA=="}]}`
	flood := slices.Repeat([]verifier.SignatureFile{{Name: "stray", Data: []byte(envelope)}}, verifier.MaxSignatures/each+1)
	result, err := r.verify(t, v, append(flood, signBytes("a", keys.Raw, r.ManifestBytes))...)
	unread := slices.DeleteFunc(slices.Clone(result.Signatures), func(s verifier.Signature) bool { return s.Reason != reason.LimitExceeded })
	if err != nil || len(result.Signatures) != verifier.MaxSignatures+2 || len(unread) != 1 {
		t.Errorf("got %v, with %d signatures and %d files unread", err, len(result.Signatures), len(unread))
	}
}

func TestAChangedArchiveIsNamedAsSuch(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", "a"))
	for want, change := range map[string]func(*predicate.Statement){
		"it was changed since":     func(s *predicate.Statement) { s.Archive[0]++; s.Predicate.MerkleRoot[0]++ },
		"holds the same files":     func(s *predicate.Statement) { s.Archive[0]++ },
		"something that is not so": func(s *predicate.Statement) { s.Predicate.MerkleRoot[0]++ },
	} {
		signed := r.Statement()
		change(signed)
		if _, err := r.verify(t, v, signStatement("a", signed)); err == nil || !strings.Contains(reason.Of(err).Hint, want) {
			t.Errorf("got %#v, want the hint %q", reason.Of(err), want)
		}
	}
}

func TestOrderAndStraysNeverChangeAVerdict(t *testing.T) {
	r, other := packRelease(t, "b"), packRelease(t, "c")
	v := unrecorded(policyOf(1, "threshold: 2", "a", "a2, owner: a", "b", "c", "gone, status: REVOKED"))
	type candidate struct {
		file  verifier.SignatureFile
		owner string
	}
	pool := []candidate{
		{signStatement("a", r.Statement()), "a"},
		{signBytes("a", keys.SSH, r.ManifestBytes), "a"},
		{signBytes("a2", keys.Raw, r.ManifestBytes), "a"},
		{signBytes("b", keys.Sigstore, r.archive), "b"},
		{signStatement("b", other.Statement()), ""},
		{signBytes("c", keys.SSH, other.archive), ""},
		{signStatement("gone", r.Statement()), ""},
		{signStatement("stranger", r.Statement()), ""},
		{verifier.SignatureFile{Name: "broken", Data: []byte(`{"mediaType":`)}, ""},
		{verifier.SignatureFile{Name: "empty"}, ""},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		var files []verifier.SignatureFile
		owners := map[string]bool{}
		for _, i := range random.Perm(len(pool))[:random.IntN(len(pool)+1)] {
			files, owners[pool[i].owner] = append(files, pool[i].file), true
		}
		result, err := r.verify(t, v, files...)
		if (err == nil) != (owners["a"] && owners["b"]) || len(result.Signatures) != len(files) {
			t.Fatalf("got %v for %+v", err, result.Signatures)
		}
		slices.Reverse(files)
		reversed, again := r.verify(t, v, files...)
		slices.Reverse(reversed.Signatures)
		if fmt.Sprint(err, result.Signatures) != fmt.Sprint(again, reversed.Signatures) {
			t.Fatalf("%v, %+v\nbut reversed %v, %+v", err, result.Signatures, again, reversed.Signatures)
		}
	}
}

func TestEverySignerMustCoverAnExpectedName(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "threshold: 2", "a", "b"))
	statement := signStatement("a", r.Statement())
	for _, test := range []struct {
		first, second verifier.SignatureFile
		want          reason.Code
	}{
		{statement, signBytes("b", keys.SSH, r.archive), ""},
		{statement, signBytes("b", keys.SSH, r.ManifestBytes), verifier.NameUnsigned},
		{signBytes("a", keys.SSH, r.archive), signBytes("b", keys.SSH, r.archive), verifier.NameUnsigned},
	} {
		_, err := v.Archive(t.Context(), bytes.NewReader(r.archive), []verifier.SignatureFile{test.first, test.second}, verifier.ArchiveOptions{Expect: verifier.Expect{Name: "b"}})
		wantCode(t, test.first.Name, err, test.want)
	}
	v = unrecorded(policyOf(1, "", "a, status: REVOKED", "b"))
	_, err := v.Archive(t.Context(), bytes.NewReader(r.archive), []verifier.SignatureFile{statement, signBytes("b", keys.SSH, r.archive)}, verifier.ArchiveOptions{Expect: verifier.Expect{Name: "b"}})
	wantCode(t, "a Statement that does not count", err, verifier.NameUnsigned)
}

func TestMinProfile(t *testing.T) {
	source := t.TempDir()
	example := os.DirFS(filepath.Join(testenv.Root(t), "examples", "library-renewals"))
	unscored := bytes.Replace(must(fs.ReadFile(example, "simulation.flux.yml")), []byte("minCredibility"), []byte("# minCredibility"), 1)
	if err := cmp.Or(os.CopyFS(source, example), os.Remove(filepath.Join(source, "playback.flux.yml")),
		os.WriteFile(filepath.Join(source, "simulation.flux.yml"), unscored, 0o644)); err != nil {
		t.Fatal(err)
	}
	packed := must(packer.Pack(t.Context(), source, t.TempDir(), packer.Options{Name: "b"}))
	core, v := release{packed.Bundle, must(os.ReadFile(packed.ArchivePath))}, unrecorded(policyOf(1, "min_profile: enterprise", "a"))
	signature := signStatement("a", core.Statement())
	wantCode(t, "archive", second(core.verify(t, v, signature)), policy.ProfileTooLow)
	wantCode(t, "blob", second(v.Digest(t.Context(), core.ArchiveDigest, []verifier.SignatureFile{signature}, verifier.BlobOptions{})), policy.ProfileTooLow)
	onManifest := []verifier.SignatureFile{signBytes("a", keys.SSH, core.ManifestBytes)}
	wantCode(t, "manifest", second(v.Blob(t.Context(), bytes.NewReader(core.ManifestBytes), onManifest, verifier.BlobOptions{})), policy.ProfileTooLow)
	wantCode(t, "proof", second(v.Proof(t.Context(), core.proof(signature), bytes.NewReader(core.Documents[provenPath]), verifier.ProofOptions{})), policy.ProfileTooLow)
}

func TestRetiredKeyKeepsOnlyWhatTheLedgerCounted(t *testing.T) {
	seen, unseen := packRelease(t, "b"), packRelease(t, "c")
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		l := at.Open(t, ledger.Options{Clock: func() time.Time { return now }})
		under := func(p *policy.Policy) *verifier.Verifier { return must(verifier.New(p, verifier.Options{Ledger: l})) }
		const window = ", not_after: '2030-06-01T00:00:00Z'"
		v := under(policyOf(1, "", "a"+window, "b"+window))
		good := signStatement("a", seen.Statement())
		wantCode(t, "in the window", second(seen.verify(t, v, good)), "")

		now = now.AddDate(1, 0, 0)
		wantCode(t, "counted before", second(seen.verify(t, v, good)), "")
		wantCode(t, "its proof", second(v.Proof(t.Context(), seen.proof(good), bytes.NewReader(seen.Documents[provenPath]), verifier.ProofOptions{})), "")
		wantCode(t, "another bundle", second(unseen.verify(t, v, signStatement("a", unseen.Statement()))), policy.KeyExpired)
		wantCode(t, "another key", second(seen.verify(t, v, signStatement("b", seen.Statement()))), policy.KeyExpired)
		renamed := must(policy.Parse(bytes.Replace(policyOf(1, "", "a"+window).Bytes(), []byte("acme"), []byte("other"), 1)))
		wantCode(t, "another policy", second(seen.verify(t, under(renamed), good)), policy.KeyExpired)

		// A thief of the key cannot give the archive that was counted a new root.
		forged := seen.Statement()
		files := predicate.Files{{Path: "x", Digest: predicate.DigestOf(nil)}}
		manifest := predicate.NewManifest(files, seen.Manifest.SchemaID, seen.Manifest.FluxVersions, seen.Manifest.Attestation)
		forged.Predicate = manifest.Predicate()
		proof := must(manifest.Prove("x"))
		proof.Signatures = [][]byte{signStatement("a", forged).Data}
		wantCode(t, "a forged proof", second(v.Proof(t.Context(), must(proof.Bytes()), &bytes.Reader{}, verifier.ProofOptions{})), policy.KeyExpired)

		wantCode(t, "backdated retirement", second(seen.verify(t, under(policyOf(2, "", "a, not_after: '2029-01-01T00:00:00Z'")), good)), policy.KeyExpired)
		wantCode(t, "revoked", second(seen.verify(t, under(policyOf(3, "", "a, status: REVOKED"+window)), good)), policy.KeyRevoked)
		wantCode(t, "older policy", second(seen.verify(t, v, good)), ledger.PolicyRollback)
		wantCode(t, "listed again", second(seen.verify(t, under(policyOf(4, "", "a")), good)), policy.KeyRevoked)
	})
}

func TestLedgersOwnPolicyIsBoundByARevocation(t *testing.T) {
	r, l := packRelease(t, "b"), ledgertest.File(t).Open(t, ledger.Options{})
	wantCode(t, "no policy yet", second(verifier.ForLedger(t.Context(), l)), ledger.NotInitialized)
	must(l.Init(t.Context(), policyOf(1, "", "a", "b"), "audience"))
	v := must(verifier.ForLedger(t.Context(), l))
	wantCode(t, "observe", l.Observe(t.Context(), policyOf(2, "", "a, status: REVOKED", "b")), "")
	wantCode(t, "revoked", second(r.verify(t, v, signStatement("a", r.Statement()))), policy.KeyRevoked)
	wantCode(t, "untouched", second(r.verify(t, v, signStatement("b", r.Statement()))), "")
	wantCode(t, "trust", l.Trust(t.Context(), policyOf(3, "", "c")), "")
	wantCode(t, "replaced", second(r.verify(t, v, signStatement("b", r.Statement()))), ledger.PolicyRollback)
}

func TestAPinHeedsEveryRevocation(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		wantCode(t, "observe", l.Observe(t.Context(), policyOf(1, "", "a, status: REVOKED", "b")), "")
		for name, want := range map[string]reason.Code{"a": policy.KeyRevoked, "b": "", "unlisted": ""} {
			v := must(verifier.ForPin(verifier.Pin{Key: signerNamed(name).Public()}, verifier.Options{Ledger: l}))
			signatures := []verifier.SignatureFile{signBytes(name, keys.Raw, []byte("x"))}
			wantCode(t, name, second(v.Blob(t.Context(), strings.NewReader("x"), signatures, verifier.BlobOptions{})), want)
		}
	})
}

// withAuthority adds the authority "ca", for the principals a and b, with more members if any are given.
func withAuthority(p *policy.Policy, more string) *policy.Policy {
	return must(policy.Parse(fmt.Appendf(p.Bytes(), "authorities: [{id: ca, public_key: %s, principals: [a, b], %s}]\n", signerNamed("ca").Public().SSH(), more)))
}

// signCertified signs with the key of name, under a certificate from the authority "ca".
func signCertified(name string, data []byte) verifier.SignatureFile {
	key := must(ssh.NewSignerFromKey(privateKeyNamed(name)))
	certificate := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{name}, ValidBefore: ssh.CertTimeInfinity}
	must(0, certificate.SignCert(cryptorand.Reader, must(ssh.NewSignerFromKey(privateKeyNamed("ca")))))
	signature := must(sshsig.Sign(bytes.NewReader(data), must(ssh.NewCertSigner(certificate, key)), sshsig.HashSHA512, keys.DefaultNamespace))
	return verifier.SignatureFile{Name: name + ".cert", Data: sshsig.Armor(signature)}
}

func TestACertificateLiftsNoLaterSuspension(t *testing.T) {
	r, l := packRelease(t, "b"), ledgertest.File(t).Open(t, ledger.Options{})
	must(l.Init(t.Context(), withAuthority(policyOf(1, ""), ""), "audience"))
	v := must(verifier.ForLedger(t.Context(), l))
	wantCode(t, "observe", l.Observe(t.Context(), policyOf(2, "", "a, status: SUSPENDED")), "")
	for name, want := range map[string]reason.Code{"a": policy.KeySuspended, "b": "", "c": verifier.WrongPrincipal} {
		wantCode(t, name, second(r.verify(t, v, signCertified(name, r.ManifestBytes))), want)
	}
}

func TestAnAuthorityVouchesOnlyForItsPrincipals(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(withAuthority(policyOf(1, ""), ""))
	for name, want := range map[string]reason.Code{"a": "", "c": verifier.WrongPrincipal} {
		signature := signCertified(name, r.ManifestBytes)
		wantCode(t, "archive by "+name, second(r.verify(t, v, signature)), want)
		wantCode(t, "blob by "+name, second(v.Blob(t.Context(), bytes.NewReader(r.ManifestBytes), []verifier.SignatureFile{signature}, verifier.BlobOptions{})), want)
	}
}

func TestAKeylessSignerIsRecordedByItsIdentity(t *testing.T) {
	instance, l := sigstoretest.Start(t), ledgertest.File(t).Open(t, ledger.Options{})
	token := func(context.Context) (string, error) { return sigstoretest.Token(sigstoretest.Subject), nil }
	signer := must(keys.OpenKeyless(keys.KeylessOptions{SigningConfig: instance.SigningConfig(1), Token: token}))
	signed := must(keys.Sign(t.Context(), signer, keys.Sigstore, keys.MessageOf([]byte("x")), keys.SignOptions{}))
	pin := verifier.Pin{Identity: keys.Identity{Issuer: sigstoretest.Issuer, Subject: sigstoretest.Subject}, TrustedRoot: instance.TrustedRoot}
	v := must(verifier.ForPin(pin, verifier.Options{Ledger: l}))
	result := must(v.Blob(t.Context(), strings.NewReader("x"), []verifier.SignatureFile{{Data: signed.File}}, verifier.BlobOptions{}))
	must(0, l.View(t.Context(), func(tx *ledger.Tx) error {
		if got := must(tx.Record(*result.Record)).Signers[0]; got.Key != policy.IdentityFingerprint(sigstoretest.Issuer, sigstoretest.Subject) {
			t.Errorf("got %+v", got)
		}
		return nil
	}))
}

func TestABrokenTrustedRootIsNotIgnored(t *testing.T) {
	p := must(policy.Parse(append(policyOf(1, "", "a").Bytes(), "trusted_root: '{}'\n"...)))
	wantCode(t, "policy", second(verifier.New(p, verifier.Options{NoLedger: true})), keys.InvalidTrustedRoot)
}

func TestACertificateLiftsNoBar(t *testing.T) {
	r := packRelease(t, "b")
	revoking := must(policy.Parse(fmt.Appendf(policyOf(1, "").Bytes(), "revoked_keys: [%s]\n", signerNamed("a").Public().Fingerprint())))
	wantCode(t, "revoked", second(r.verify(t, unrecorded(withAuthority(revoking, "")), signCertified("a", r.ManifestBytes))), policy.KeyRevoked)

	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l := ledgertest.File(t).Open(t, ledger.Options{Clock: func() time.Time { return now }})
	under := func(p *policy.Policy) *verifier.Verifier { return must(verifier.New(p, verifier.Options{Ledger: l})) }
	v := under(withAuthority(policyOf(1, ""), "not_after: '2030-06-01T00:00:00Z'"))
	wantCode(t, "in the window", second(r.verify(t, v, signCertified("a", r.ManifestBytes))), "")
	now = now.AddDate(1, 0, 0)
	wantCode(t, "counted before", second(r.verify(t, v, signCertified("a", r.ManifestBytes))), "")
	wantCode(t, "another key", second(r.verify(t, v, signCertified("b", r.ManifestBytes))), policy.KeyExpired)

	wantCode(t, "observe", l.Observe(t.Context(), policyOf(2, "", "a, status: SUSPENDED")), "")
	wantCode(t, "entry dropped", second(r.verify(t, under(withAuthority(policyOf(2, ""), "")), signCertified("a", r.ManifestBytes))), ledger.PolicyConflict)
}

func TestARequiredOwnerNeedNotCount(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "among: [a], required: [b]", "a", "b"))
	a, b := signStatement("a", r.Statement()), signStatement("b", r.Statement())
	wantCode(t, "both", second(r.verify(t, v, a, b)), "")
	wantCode(t, "required alone", second(r.verify(t, v, b)), policy.ThresholdNotMet)
}

func TestBlobWantsItsPredicateType(t *testing.T) {
	r, v := packRelease(t, "b"), unrecorded(policyOf(1, "", "a"))
	for wanted, code := range map[string]reason.Code{predicate.Type: "", "https://slsa.dev/provenance/v1": predicate.PredicateTypeMismatch} {
		_, err := v.Digest(t.Context(), r.ArchiveDigest, []verifier.SignatureFile{signStatement("a", r.Statement())}, verifier.BlobOptions{PredicateType: wanted})
		wantCode(t, wanted, err, code)
	}
	_, err := v.Digest(t.Context(), r.ArchiveDigest, []verifier.SignatureFile{signBytes("a", keys.Raw, r.archive)}, verifier.BlobOptions{PredicateType: predicate.Type})
	if !reason.Is(err, predicate.PredicateTypeMismatch) || !strings.Contains(err.Error(), "holds no Statement") {
		t.Errorf("a plain signature: %v", err)
	}
}

func TestARecordNamesEachSignerOnce(t *testing.T) {
	r, l := packRelease(t, "b"), ledgertest.File(t).Open(t, ledger.Options{})
	v := must(verifier.New(policyOf(1, "", "a"), verifier.Options{Ledger: l}))
	result := must(r.verify(t, v, signBytes("a", keys.SSH, r.archive), signStatement("a", r.Statement()), signBytes("a", keys.SSH, r.ManifestBytes)))
	wantCode(t, "view", l.View(t.Context(), func(tx *ledger.Tx) error {
		if record := must(tx.Record(*result.Record)); len(record.Signers) != 1 || !record.Signers[0].Counted || len(record.Evidence) != 3 {
			t.Errorf("got %+v", record)
		}
		return nil
	}), "")
}

func TestRefusalIsRecordedWithItsEvidence(t *testing.T) {
	r, l := packRelease(t, "b"), ledgertest.File(t).Open(t, ledger.Options{})
	p, signature := policyOf(1, "threshold: 2", "a", "b"), signStatement("a", r.Statement())
	secret := verifier.SignatureFile{Name: "b.secret", Data: bytes.Repeat([]byte{0xfe}, 64)}
	result, err := r.verify(t, must(verifier.New(p, verifier.Options{Ledger: l})), signature, secret)
	wantCode(t, "verdict", err, policy.ThresholdNotMet)
	wantCode(t, "view", l.View(t.Context(), func(tx *ledger.Tx) error {
		record := must(tx.Record(*result.Record))
		if record.Verdict != ledger.Refused || record.Digests[0] != r.ArchiveDigest || len(record.Evidence) != 1 || result.Bundle != nil {
			t.Fatalf("got %+v", record)
		}
		if !bytes.Equal(must(tx.Evidence(record.Evidence[0])), signature.Data) || !bytes.Equal(must(tx.Evidence(record.Policy.Digest)), p.Bytes()) {
			t.Error("the evidence is not what was judged")
		}
		return nil
	}), "")
}

func TestNoPassWithoutARecord(t *testing.T) {
	r, l := packRelease(t, "b"), ledgertest.File(t).Open(t, ledger.Options{})
	l.Close()
	result, err := r.verify(t, must(verifier.New(policyOf(1, "", "a"), verifier.Options{Ledger: l})), signStatement("a", r.Statement()))
	if err == nil || reason.IsRefusal(err) || result.Bundle != nil || result.Signatures[0].Counted {
		t.Errorf("got %v, %+v", err, result)
	}
}

func TestChangedTextIsNamed(t *testing.T) {
	v, r := unrecorded(policyOf(1, "", "a")), packRelease(t, "b")
	for _, test := range []struct{ signed, now, want string }{
		{"a\nb\n", "a\r\nb\r\n", "with LF line endings"},
		{"a\r\nb\r\n", "a\nb\n", "with CRLF line endings"},
		{"a\n", "\ufeffa\n", "no byte order mark"},
		{"a\n", "\xff\xfea\x00\n\x00", "as UTF-8"},
		{"a", "a\n", "no final line ending"},
	} {
		for _, format := range []keys.Format{keys.Sigstore, keys.SSH, keys.Raw} {
			_, err := v.Blob(t.Context(), strings.NewReader(test.now), []verifier.SignatureFile{signBytes("a", format, []byte(test.signed))}, verifier.BlobOptions{})
			if !reason.Is(err, verifier.TextChanged) || !strings.Contains(err.Error(), test.want) {
				t.Errorf("%q as %s: %v", test.now, format, err)
			}
		}
	}
	crlf := func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")) }
	wantCode(t, "manifest", second(r.verify(t, v, signBytes("a", keys.SSH, crlf(r.ManifestBytes)))), verifier.TextChanged)
	_, err := v.Proof(t.Context(), r.proof(signStatement("a", r.Statement())), bytes.NewReader(crlf(r.Documents[provenPath])), verifier.ProofOptions{})
	wantCode(t, "proof", err, verifier.TextChanged)
}

const provenPath = "consent.flux.yml"

func (r release) proof(signatures ...verifier.SignatureFile) []byte {
	proof := must(r.Manifest.Prove(provenPath))
	for _, signature := range signatures {
		proof.Signatures = append(proof.Signatures, signature.Data)
	}
	return must(proof.Bytes())
}

func TestProof(t *testing.T) {
	r, twin := packRelease(t, "b"), packRelease(t, "c")
	v, file := unrecorded(policyOf(1, "threshold: 2", "a", "b")), r.Documents[provenPath]
	a, b := signStatement("a", r.Statement()), signStatement("b", r.Statement())
	elsewhere := r.Statement()
	elsewhere.Predicate.MerkleRoot[0]++
	for name, test := range map[string]struct {
		proof, file []byte
		options     verifier.ProofOptions
		want        reason.Code
	}{
		"good":           {r.proof(a, b), file, verifier.ProofOptions{Path: provenPath, Expect: verifier.Expect{Name: "b"}}, ""},
		"with a stray":   {r.proof(signStatement("a", twin.Statement()), a, b), file, verifier.ProofOptions{}, ""},
		"changed file":   {r.proof(a, b), slices.Concat(file, []byte("x")), verifier.ProofOptions{}, predicate.ProofMismatch},
		"edited path":    {bytes.Replace(r.proof(a, b), []byte(provenPath), []byte("other.flux.yml"), 1), file, verifier.ProofOptions{}, predicate.ProofMismatch},
		"unwanted path":  {r.proof(a, b), file, verifier.ProofOptions{Path: "other"}, predicate.ProofMismatch},
		"another bundle": {r.proof(signStatement("a", elsewhere), signStatement("b", elsewhere)), file, verifier.ProofOptions{}, predicate.ProofMismatch},
		"unwanted name":  {r.proof(a, b), file, verifier.ProofOptions{Expect: verifier.Expect{Name: "c"}}, verifier.NameMismatch},
		"two Statements": {r.proof(a, signStatement("b", twin.Statement())), file, verifier.ProofOptions{}, predicate.SubjectMismatch},
		"one owner":      {r.proof(a), file, verifier.ProofOptions{}, policy.ThresholdNotMet},
		"too large":      {append(r.proof(a, b), bytes.Repeat([]byte(" "), verifier.MaxProofSize)...), file, verifier.ProofOptions{}, reason.LimitExceeded},
		"no proof":       {[]byte("{}"), file, verifier.ProofOptions{}, predicate.ProofInvalid},
	} {
		result, err := v.Proof(t.Context(), test.proof, bytes.NewReader(test.file), test.options)
		if wantCode(t, name, err, test.want); (result.Name == "b") != (err == nil) {
			t.Errorf("%s: the result names %q", name, result.Name)
		}
	}
}

// writeReleases writes signed archives into one folder.
func writeReleases(t testing.TB, count int, signer func(i int) string) (paths []string) {
	dir := t.TempDir()
	for i := range count {
		r := packRelease(t, fmt.Sprint("release-", i))
		stem := filepath.Join(dir, r.Name)
		if err := cmp.Or(os.WriteFile(stem+".flux.tgz", r.archive, 0o644), os.WriteFile(stem+".sig", signStatement(signer(i), r.Statement()).Data, 0o644)); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, stem+".flux.tgz")
	}
	return paths
}

func TestFilesYieldsInOrder(t *testing.T) {
	paths := writeReleases(t, 24, func(i int) string { return []string{"a", "stranger"}[i%2] })
	v := must(verifier.New(policyOf(1, "", "a"), verifier.Options{Ledger: ledgertest.File(t).Open(t, ledger.Options{})}))
	records := map[int64]bool{}
	for result, err := range v.Files(t.Context(), paths, verifier.FileOptions{}) {
		if i := len(records); result.Name != fmt.Sprint("release-", i) || (err == nil) != (i%2 == 0) || len(result.Signatures) != 1 {
			t.Fatalf("outcome %d: %v, %+v", i, err, result)
		}
		records[*result.Record] = true
	}
	if len(records) != len(paths) {
		t.Errorf("%d records for %d archives", len(records), len(paths))
	}
}

func TestFilesBesideAnArchiveAreCapped(t *testing.T) {
	const largest, fit = keys.MaxSignatureFileSize, verifier.MaxFoundBytes / keys.MaxSignatureFileSize
	r := packRelease(t, "b")
	for _, test := range []struct {
		sizes []int64
		want  string
	}{
		{[]int64{largest + 1}, "the file is larger than"},
		{slices.Repeat([]int64{largest}, fit+1), "beside one archive"},
		{slices.Repeat([]int64{1}, verifier.MaxFoundFiles+1), "beside one archive"},
	} {
		dir := t.TempDir()
		for i, size := range test.sizes {
			f := must(os.Create(filepath.Join(dir, fmt.Sprintf("b.%04d.sig", i))))
			must(0, cmp.Or(f.Truncate(size), f.Close()))
		}
		found := must(verifier.FindSignatures(filepath.Join(dir, "b.flux.tgz"), "b"))
		unread := slices.DeleteFunc(found, func(file verifier.SignatureFile) bool { return len(file.Data) > 0 })
		result, _ := r.verify(t, unrecorded(policyOf(1, "", "a")), unread...)
		if got := result.Signatures; len(got) != 1 || got[0].Reason != reason.LimitExceeded || !strings.Contains(got[0].Message, test.want) {
			t.Errorf("%d files: got %+v, want one with %q", len(test.sizes), got, test.want)
		}
	}
}

func TestNoMemberLeadsOut(t *testing.T) {
	for _, name := range []string{"/b/x", "../x", "b/../x", "b/a/../../../x"} {
		var archive bytes.Buffer
		zipped := gzip.NewWriter(&archive)
		members := tar.NewWriter(zipped)
		must(0, cmp.Or(members.WriteHeader(&tar.Header{Name: name}), members.Close(), zipped.Close()))
		if _, err := verifier.Integrity(t.Context(), &archive, verifier.ReadOptions{}); !reason.Is(err, verifier.UnsafeName) || !strings.Contains(err.Error(), "leads out") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// FuzzSignatureBesideAnArchive wants no file to spoil a pass, and none to stand in for a missing owner.
func FuzzSignatureBesideAnArchive(f *testing.F) {
	r := packRelease(f, "b")
	good := signStatement("a", r.Statement())
	for _, format := range []keys.Format{keys.Sigstore, keys.Legacy, keys.SSH, keys.Raw} {
		f.Add(signBytes("a", format, r.ManifestBytes).Data)
		f.Add(signBytes("b", format, []byte("something else")).Data)
	}
	f.Add(good.Data)
	one, two := unrecorded(policyOf(1, "", "a", "b")), unrecorded(policyOf(1, "threshold: 2", "a", "b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		stray := verifier.SignatureFile{Name: "stray", Data: data}
		wantCode(t, "beside a good one", second(r.verify(t, one, stray, good)), "")
		if _, err := r.verify(t, two, stray, good); err == nil {
			t.Error("it counted as a second owner")
		}
	})
}

// BenchmarkHundredSignaturesThousandKeys has no key's name in a file's name, which is the worst case.
func BenchmarkHundredSignaturesThousandKeys(b *testing.B) {
	r := packRelease(b, "b")
	for _, kind := range []string{"p256-", "ed-"} {
		ids, l := numbered(kind, 1000), ledgertest.File(b).Open(b, ledger.Options{})
		source := policyOf(1, "threshold: 100", ids...).Bytes()
		for _, format := range []keys.Format{keys.Sigstore, keys.SSH, keys.Raw} {
			var signatures []verifier.SignatureFile
			for i := 0; i < len(ids); i += 10 {
				signatures = append(signatures, verifier.SignatureFile{Name: "b.sig", Data: signBytes(ids[i], format, r.ManifestBytes).Data})
			}
			b.Run(kind+string(format), func(b *testing.B) {
				for b.Loop() {
					must(r.verify(b, must(verifier.New(must(policy.Parse(source)), verifier.Options{Ledger: l})), signatures...))
				}
			})
		}
	}
}

func BenchmarkFiveHundredArchives(b *testing.B) {
	paths := writeReleases(b, 500, func(int) string { return "a" })
	v := must(verifier.New(policyOf(1, "", "a"), verifier.Options{Ledger: ledgertest.File(b).Open(b, ledger.Options{})}))
	for b.Loop() {
		for result, err := range v.Files(b.Context(), paths, verifier.FileOptions{}) {
			must(result, err)
		}
	}
}

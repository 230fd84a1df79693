package verifier_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

func openA(keys.PublicKey) (keys.Signer, error) { return signerNamed("a"), nil }

func TestPluginChecksAStatement(t *testing.T) {
	statement := packRelease(t, "b").Statement()
	encode := func() []byte { return dsse.PAE("application/vnd.in-toto+json", must(statement.Bytes())) }
	enterprise := encode()
	statement.Predicate.Profile = predicate.Core
	core := encode()
	v := unrecorded(policyOf(1, "min_profile: enterprise", "a", "b"))
	for name, test := range map[string]struct {
		signer        string
		signed, shown []byte
		want          reason.Code
	}{
		"good":              {"a", enterprise, enterprise, ""},
		"another key":       {"b", enterprise, enterprise, keys.BadSignature},
		"another Statement": {"a", core, enterprise, keys.BadSignature},
		"a low profile":     {"a", core, core, policy.ProfileTooLow},
	} {
		signature := must(signerNamed(test.signer).Sign(t.Context(), test.signed))
		wantCode(t, name, second(v.CheckMessage(t.Context(), "a", verifier.PluginMessage{Body: bytes.NewReader(test.shown)}, signature)), test.want)
	}
}

func TestPluginAppliesTheRule(t *testing.T) {
	signature := signBytes("a", keys.Raw, []byte("x")).Data
	for rule, want := range map[string]reason.Code{"among: [a]": "", "among: [b]": policy.OwnerNotAmong, "threshold: 2": verifier.NeedsWholeBundle} {
		v := unrecorded(policyOf(1, rule, "a", "b"))
		wantCode(t, rule, second(v.CheckMessage(t.Context(), "a", verifier.PluginMessage{Body: strings.NewReader("x")}, signature)), want)
	}
}

func TestPluginSignsOnlyWithAKeyThatWasValidWhenAsked(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	p := policyOf(1, "", "a, not_before: '2030-06-01T00:00:00Z'")
	v := must(verifier.New(p, verifier.Options{NoLedger: true, Clock: func() time.Time { return now }}))
	slow := readerFunc(func([]byte) (int, error) {
		now = time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC)
		return 0, io.EOF
	})
	wantCode(t, "valid meanwhile", second(v.SignMessage(t.Context(), "a", verifier.PluginMessage{Body: slow}, openA)), policy.KeyNotYetValid)
}

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(p []byte) (int, error) { return read(p) }

func TestStockToolsHeedTheLedger(t *testing.T) {
	l := ledgertest.File(t).Open(t, ledger.Options{})
	wantCode(t, "observe", l.Observe(t.Context(), policyOf(2, "", "a, status: REVOKED")), "")
	signature := signBytes("a", keys.SSH, []byte("x"))
	bare := signBytes("a", keys.Raw, []byte("x")).Data
	for serial, want := range map[int]reason.Code{1: ledger.PolicyRollback, 3: policy.KeyRevoked} {
		v, ctx := must(verifier.New(policyOf(serial, "", "a"), verifier.Options{Ledger: l})), t.Context()
		x := func() *strings.Reader { return strings.NewReader("x") }
		for name, err := range map[string]error{
			"PublicKey":         second(v.PublicKey(ctx, "a")),
			"SignMessage":       second(v.SignMessage(ctx, "a", verifier.PluginMessage{Body: x()}, openA)),
			"CheckMessage":      second(v.CheckMessage(ctx, "a", verifier.PluginMessage{Body: x()}, bare)),
			"SignSSH":           second(v.SignSSH(ctx, signerNamed("a"), "flux", x())),
			"CheckSSH":          second(v.CheckSSH(ctx, x(), verifier.SSHRequest{Signature: signature, Namespace: "flux", Principal: "a"})),
			"CheckSSHIntegrity": second(v.CheckSSHIntegrity(ctx, x(), signature, "flux")),
		} {
			wantCode(t, name, err, want)
		}
	}
}

// checkIn signs "x" with the key "a" in a namespace, and has it checked there.
func checkIn(t *testing.T, v *verifier.Verifier, namespace string) error {
	signed := must(keys.Sign(t.Context(), signerNamed("a"), keys.SSH, keys.MessageOf([]byte("x")), keys.SignOptions{Namespace: namespace}))
	return second(v.CheckSSH(t.Context(), strings.NewReader("x"),
		verifier.SSHRequest{Signature: verifier.SignatureFile{Data: signed.File}, Namespace: namespace, Principal: "a"}))
}

func TestSSHNamespaces(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l := ledgertest.File(t).Open(t, ledger.Options{Clock: func() time.Time { return now }})
	p := policyOf(1, "", "a, roles: [commit_signer], namespaces: [git, file], not_after: '2030-06-01T00:00:00Z'")
	v := must(verifier.New(p, verifier.Options{Ledger: l}))
	wantCode(t, "listed", checkIn(t, v, "git"), "")
	wantCode(t, "not listed", checkIn(t, v, "email"), keys.WrongNamespace)
	now = now.AddDate(1, 0, 0)
	wantCode(t, "counted before", checkIn(t, v, "git"), "")
	wantCode(t, "counted in another namespace", checkIn(t, v, "file"), policy.KeyExpired)
}

func TestSSHRequest(t *testing.T) {
	v, message := unrecorded(withAuthority(policyOf(1, "", "a"), "")), []byte("x")
	authority := []policy.Revocation{{Key: signerNamed("ca").Public()}}
	for name, test := range map[string]struct {
		request verifier.SSHRequest
		want    reason.Code
	}{
		"certified":         {verifier.SSHRequest{Signature: signCertified("b", message), Principal: "b"}, ""},
		"revoked authority": {verifier.SSHRequest{Signature: signCertified("a", message), Principal: "a", Revoked: authority}, policy.KeyRevoked},
		"another format":    {verifier.SSHRequest{Signature: signBytes("a", keys.Raw, message), Principal: "a"}, keys.MalformedSignature},
	} {
		test.request.Namespace = "flux"
		wantCode(t, name, second(v.CheckSSH(t.Context(), bytes.NewReader(message), test.request)), test.want)
	}
}

func TestPluginSignsNoBareDigest(t *testing.T) {
	v := unrecorded(policyOf(1, "", "a"))
	digest := predicate.DigestOf([]byte("hello"))
	long := "DSSEv1 " + strings.Repeat("x", keys.MaxSignatureFileSize)
	for name, test := range map[string]struct {
		message verifier.PluginMessage
		want    reason.Code
	}{
		"matching":  {verifier.PluginMessage{Body: strings.NewReader("hello"), Digest: digest}, ""},
		"other":     {verifier.PluginMessage{Body: strings.NewReader("other"), Digest: digest}, keys.WrongSubject},
		"bare":      {verifier.PluginMessage{Digest: digest}, keys.WrongPurpose},
		"SSHSIG":    {verifier.PluginMessage{Body: strings.NewReader("SSHSIG...")}, keys.WrongPurpose},
		"long DSSE": {verifier.PluginMessage{Body: strings.NewReader(long)}, keys.WrongPurpose},
	} {
		signature, err := v.SignMessage(t.Context(), "a", test.message, openA)
		if wantCode(t, name, err, test.want); (signature == nil) == (err == nil) {
			t.Errorf("%s: signature %x beside %v", name, signature, err)
		}
	}
}

func TestADamagedMemoryOfACountGivesNoVerdict(t *testing.T) {
	at := ledgertest.File(t)
	open := func() *verifier.Verifier {
		return must(verifier.New(policyOf(1, "", "a"), verifier.Options{Ledger: at.Open(t, ledger.Options{})}))
	}
	wantCode(t, "sound", checkIn(t, open(), "flux"), "")
	at.Exec(t, "UPDATE {state} SET value = 'soon' WHERE CAST(key AS TEXT) LIKE 'state/counted/%'")
	wantCode(t, "damaged", checkIn(t, open(), "flux"), ledger.Damaged)
}

package main

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/predicate"
)

func init() {
	// "digest FILE VARIABLE" sets the variable to the file's digest.
	scriptCommands["digest"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Setenv(args[1], predicate.DigestOf([]byte(ts.ReadFile(args[0]))).String())
	}
	// "sshsign KEY NAMESPACE OUT" has ssh-keygen sign the manifest of the bundle b.
	scriptCommands["sshsign"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Check(ts.Exec("ssh-keygen", "-Y", "sign", "-f", args[0], "-n", args[1], "b.flux-manifest.json"))
		ts.Check(os.Rename(ts.MkAbs("b.flux-manifest.json.sig"), ts.MkAbs(args[2])))
	}
	// "restate PATTERN TEXT" writes the Statement of the bundle b, with one change, to restated.json.
	scriptCommands["restate"] = func(ts *testscript.TestScript, _ bool, args []string) {
		changed := regexp.MustCompile(args[0]).ReplaceAllLiteralString(ts.ReadFile("b.attestation.json"), args[1])
		ts.Check(os.WriteFile(ts.MkAbs("restated.json"), []byte(changed), 0o644))
	}
	// "refused REASON" wants audit.sig and second.sig, in either order, to fall short for that reason.
	scriptCommands["refused"] = func(ts *testscript.TestScript, _ bool, args []string) {
		for _, pair := range [][2]string{{"audit.sig", "second.sig"}, {"second.sig", "audit.sig"}} {
			scriptStatus(ts, false, []string{"1", "fluxseal", "verify", "b.flux.tgz", "--json", "--signature", pair[0], "--signature", pair[1]})
			got, reason := ts.ReadFile("stdout"), `"reason":"`+args[0]+`"`
			if !strings.HasPrefix(got, `{"ok":false,`+reason) || !strings.Contains(got, `"counted":false,`+reason) || strings.Count(got, `"counted":true`) != 1 {
				ts.Fatalf("want one signature counted, and the other and the bundle refused as %s", args[0])
			}
		}
	}
}

// runInProcess returns the exit status and all the output of a command line.
func runInProcess(t testing.TB, args ...string) (int, string) {
	var out bytes.Buffer
	status := (&app{stdout: &out, stderr: &out}).run(t.Context(), append([]string{"fluxseal"}, args...))
	return status, out.String()
}

func TestVerifyBlobConformance(t *testing.T) {
	suite := testenv.Shared(t, "published/sigstore")
	bundles, _ := filepath.Glob(filepath.Join(suite, "bundle-verify", "*", "bundle.sigstore.json"))
	if len(bundles) == 0 {
		t.Fatal("no cases")
	}
	for _, bundle := range bundles {
		dir := filepath.Dir(bundle)
		own := func(name string) string {
			if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
				return ""
			}
			return filepath.Join(dir, name)
		}
		contents := func(path string) string {
			data, _ := os.ReadFile(path)
			return string(data)
		}
		args := []string{"verify-blob", "--no-ledger", "--bundle", bundle,
			"--trusted-root", cmp.Or(own("trusted_root.json"), filepath.Join(suite, "public-good-trusted_root.json"))}
		if key := own("key.pub"); key != "" {
			args = append(args, "--key", key)
		} else {
			const beacon = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main"
			args = append(args, "--certificate-identity", cmp.Or(strings.TrimSpace(contents(own("identity"))), beacon),
				"--certificate-oidc-issuer", cmp.Or(strings.TrimSpace(contents(own("issuer"))), "https://token.actions.githubusercontent.com"))
		}
		want := 0
		if strings.HasSuffix(dir, "_fail") {
			want = 1
		}
		artifact := cmp.Or(own("artifact"), filepath.Join(suite, "bundle-verify", "a.txt"))
		for _, subject := range []string{artifact, predicate.DigestOf([]byte(contents(artifact))).String()} {
			if got, out := runInProcess(t, append(args, subject)...); got != want {
				t.Errorf("%s, %s: exit status %d, want %d\n%s", filepath.Base(dir), subject, got, want, out)
			}
		}
	}
}

func TestManyProcessesVerifyOnANewLedger(t *testing.T) {
	const processes, rounds = 32, 2
	t.Setenv("FLUXSEAL_PASSWORD", "")
	example := filepath.Join(testenv.Root(t), "examples", "library-renewals")
	dir := t.TempDir()
	key, policy := filepath.Join(dir, "key"), filepath.Join(dir, "policy.yaml")
	for _, args := range [][]string{
		{"key", "generate", key},
		{"policy", "init", policy, "--name", "acme"},
		{"policy", "add", policy, "--key", key + ".pub", "--id", "release"},
		{"pack", example, "-o", dir, "--name", "b", "--key", key, "--no-ledger"},
	} {
		if status, out := runInProcess(t, args...); status != 0 {
			t.Fatal(out)
		}
	}
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		var running sync.WaitGroup
		for range processes {
			running.Go(func() {
				for range rounds {
					verify := exec.CommandContext(t.Context(), "fluxseal", "verify", filepath.Join(dir, "b.flux.tgz"), "--policy", policy, "--ledger", string(at))
					if out, err := verify.CombinedOutput(); err != nil {
						t.Errorf("%v: %s", err, out)
					}
				}
			})
		}
		running.Wait()
		_, log := runInProcess(t, "ledger", "log", "--json", "--ledger", string(at))
		if records, passes := strings.Count(log, "\n"), strings.Count(log, `"kind":"verify","action":"verify","verdict":"pass"`); records != processes*rounds || passes != records {
			t.Errorf("the log has %d records and %d passes, want %d of each", records, passes, processes*rounds)
		}
		if status, out := runInProcess(t, "ledger", "check", "--ledger", string(at)); status != 0 {
			t.Error(out)
		}
	})
}

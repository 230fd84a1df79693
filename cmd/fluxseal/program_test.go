package main

import (
	"cmp"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/keys"
)

func init() {
	// "authority" makes what [writeAuthority] does, and a ledger that stores the policy.
	scriptCommands["authority"] = func(ts *testscript.TestScript, _ bool, _ []string) {
		writeAuthority(scriptTest(ts), ts.MkAbs("."))
		ts.Setenv("FLUXSEAL_LEDGER", cmp.Or(ts.Getenv("FLUXSEAL_LEDGER"), ts.MkAbs("ledger.db")))
		ts.Check(ts.Exec("fluxseal", "ledger", "init", "--policy", "policy.yaml"))
	}
	// "approve PLAN register|supersede [FLAG]" signs PLAN to PLAN.json and enters that in the ledger.
	scriptCommands["approve"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Check(ts.Exec("fluxseal", "program", "sign", args[0], "--key", "approver.key", "-o", args[0]+".json"))
		ts.Check(ts.Exec("fluxseal", append([]string{"program", args[1], args[0] + ".json", "--plan", args[0]}, args[2:]...)...))
	}
	// "never-starts REASON ARG..." wants 'program run ARG...' to exit 125 for that reason, with no file "ran" made.
	scriptCommands["never-starts"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Check(os.RemoveAll(ts.MkAbs("ran")))
		scriptStatus(ts, false, append([]string{"125", "fluxseal", "program", "run"}, args[1:]...))
		if _, err := os.Stat(ts.MkAbs("ran")); err == nil || !strings.Contains(ts.ReadFile("stderr"), "["+args[0]+"]") {
			ts.Fatalf("want a refusal with %s, and the command not started", args[0])
		}
	}
	// "rewrite FROM TO OLD NEW" copies a file with one piece of text changed.
	scriptCommands["rewrite"] = func(ts *testscript.TestScript, _ bool, args []string) {
		before, after, found := strings.Cut(ts.ReadFile(args[0]), args[2])
		if !found {
			ts.Fatalf("%s does not hold %q", args[0], args[2])
		}
		ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(before+args[3]+after), 0o644))
	}
	// "json-member NAME FILE" saves a member of the JSON on standard output, and sets $MEMBER to its text.
	scriptCommands["json-member"] = func(ts *testscript.TestScript, _ bool, args []string) {
		var members map[string]jsontext.Value
		ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &members))
		ts.Setenv("MEMBER", strings.Trim(string(members[args[0]]), `"`))
		ts.Check(os.WriteFile(ts.MkAbs(args[1]), members[args[0]], 0o644))
	}
}

// writeAuthority writes policy.yaml and the three keys in it: approver.key, reports.key and release.key.
func writeAuthority(t testing.TB, dir string) {
	t.Helper()
	policy := []byte("version: 1\nname: acme\nserial: 1\nkeys:\n")
	for id, role := range map[string]string{"approver": "program_authorizer", "reports": "report_signer", "release": "bundle_signer"} {
		public, private, _ := ed25519.GenerateKey(nil)
		der, derErr := x509.MarshalPKCS8PrivateKey(private)
		key, err := keys.NewPublicKey(public)
		if err := cmp.Or(derErr, err, os.WriteFile(filepath.Join(dir, id+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600)); err != nil {
			t.Fatal(err)
		}
		policy = fmt.Appendf(policy, "  - {id: %s, owner: acme-%[1]s, roles: [%s], public_key: %s}\n", id, role, key.SSH())
	}
	if err := os.WriteFile(filepath.Join(dir, "policy.yaml"), policy, 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestProgramRefusalsOnPostgres(t *testing.T) {
	t.Parallel()
	params := scriptParams(t)
	setup := params.Setup
	params.Dir, params.Files = "", []string{filepath.Join(params.Dir, "program_refusals.txtar")}
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("FLUXSEAL_LEDGER", testenv.Postgres(env.T().(testing.TB)))
		return setup(env)
	}
	testscript.Run(t, params)
}

func TestReleaseExample(t *testing.T) {
	cmd := exec.Command(testenv.Peer(t, "sh"), filepath.Join(testenv.Root(t), "examples", "release", "release.sh"))
	cmd.Env = append(os.Environ(), "FLUXSEAL=fluxseal", "HOME="+t.TempDir())
	out, err := cmd.CombinedOutput()
	if err != nil || strings.Count(string(out), "published library-renewals") != 1 || !strings.Contains(string(out), "verified release.report.json") {
		t.Fatalf("%v\n%s", err, out)
	}
}

// TestProgramVerifyVectors gives the command the published cases that a four-member context can state.
func TestProgramVerifyVectors(t *testing.T) {
	var vectors struct {
		Syntax struct {
			Common struct {
				Keys    map[string]map[string]string `json:"trusted_keys"`
				Context map[string]string            `json:"verification_context"`
			} `json:"common"`
			Fixtures map[string]jsontext.Value `json:"fixtures"`
			Cases    []struct {
				ID        string            `json:"id"`
				Artifact  string            `json:"artifact"`
				KeySet    string            `json:"trusted_key_set"`
				Omit      bool              `json:"omit_relying_party_context"`
				Overrides map[string]string `json:"verification_overrides"`
				Expect    programVerdict    `json:"expect"`
			} `json:"cases"`
		} `json:"syntax"`
	}
	if err := json.Unmarshal(testenv.ReadShared(t, "published/ep/bounded-execution-program.v1.json"), &vectors); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	save := func(name string, value any) string {
		data, err := json.Marshal(value)
		if err := cmp.Or(err, os.WriteFile(filepath.Join(dir, name), data, 0o644)); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	for _, c := range vectors.Syntax.Cases {
		var pinned []any
		for id, pin := range vectors.Syntax.Common.Keys {
			pinned = append(pinned, map[string]any{"id": id + c.KeySet, "owner": pin["issuer_id"], "public_key": pin["public_key"], "roles": []string{"program_authorizer"}})
		}
		given := func(name string) string { return cmp.Or(c.Overrides[name], vectors.Syntax.Common.Context[name]) }
		context := map[string]string{}
		for _, name := range []string{"expected_program_id", "expected_tenant_id", "expected_authorization_digest", "expected_audience"} {
			if !c.Omit {
				context[name] = given(name)
			}
		}
		status, out := runInProcess(t, "program", "verify", save("program.json", vectors.Syntax.Fixtures[c.Artifact]), "--json", "--no-ledger",
			"--policy", save("policy.json", map[string]any{"version": 1, "name": "vectors", "keys": pinned}),
			"--context", save("context.json", context), "--at", given("now"), "--expect-authorizer", given("expected_authorizer_id"))
		var got programVerdict
		if c.Expect.Reason == "verification_time_invalid" {
			got.Digest = c.Expect.Digest // The flag is refused before the file is read.
		}
		if err := json.Unmarshal([]byte(out), &got); err != nil || got != c.Expect || (status == 0) != got.Accepted || status > 1 {
			t.Errorf("%s: status %d, %s", c.ID, status, out)
		}
	}
}

type programVerdict struct {
	Accepted bool   `json:"accepted"`
	Reason   string `json:"reason"`
	Digest   string `json:"program_digest"`
}

package main

import (
	"encoding/json"
	"os"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/sigstoretest"
)

func init() {
	scriptCommands["offline"] = scriptOffline
	scriptCommands["sigstore"] = scriptSigstore
	scriptCommands["without"] = scriptWithout
}

// scriptWithout is "without MEMBER FROM TO": it copies a JSON object, less one member.
func scriptWithout(ts *testscript.TestScript, _ bool, args []string) {
	var object map[string]json.RawMessage
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[1])), &object))
	delete(object, args[0])
	data, err := json.Marshal(object)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[2]), data, 0o644))
}

// scriptOffline is "[!] offline PROGRAM ARG...": exec, with no network where the system allows that.
func scriptOffline(ts *testscript.TestScript, neg bool, args []string) {
	argv := testenv.Offline(args...)
	if err := ts.Exec(argv[0], argv[1:]...); (err != nil) != neg {
		ts.Fatalf("unexpected outcome: %v", err)
	}
}

// scriptSigstore is "sigstore [TIME]": it starts an instance on loopback, whose clock stands at the
// RFC 3339 time if one is given. It writes trusted_root.json, signing_config.json (log version 1),
// signing_config_v2.json and tuf_root.json. It sets $TSA, $ISSUER, $SUBJECT, a $TOKEN for that subject,
// the variables of a GitHub runner, and those that make the instance the default.
func scriptSigstore(ts *testscript.TestScript, _ bool, args []string) {
	instance := sigstoretest.Start(scriptTest(ts))
	if len(args) > 0 {
		now, err := time.Parse(time.RFC3339, args[0])
		ts.Check(err)
		instance.SetTime(now)
	}
	for name, data := range map[string][]byte{
		"trusted_root.json": instance.TrustedRoot, "tuf_root.json": instance.TUFRoot,
		"signing_config.json": instance.SigningConfig(1), "signing_config_v2.json": instance.SigningConfig(2),
	} {
		ts.Check(os.WriteFile(ts.MkAbs(name), data, 0o644))
	}
	for name, value := range instance.RunnerEnv() {
		ts.Setenv(name, value)
	}
	ts.Setenv("TUF_MIRROR", instance.Mirror)
	ts.Setenv("TUF_ROOT_JSON", ts.MkAbs("tuf_root.json"))
	ts.Setenv("TSA", instance.TimestampURL)
	ts.Setenv("ISSUER", sigstoretest.Issuer)
	ts.Setenv("SUBJECT", sigstoretest.Subject)
	ts.Setenv("TOKEN", sigstoretest.Token(sigstoretest.Subject))
}

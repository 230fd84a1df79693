package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// sshArgs are the arguments of "ssh-keygen -Y".
type sshArgs struct {
	operation, file, namespace, principal, signature, revoked string
	options, inputs                                           []string
	quiet, agentOnly                                          bool
}

// calledAsSSHKeygen finds -Y among leading getopt options. No command of ours starts with a dash.
func calledAsSSHKeygen(argv []string) bool {
	if len(argv) < 2 || !strings.HasPrefix(argv[1], "-") || strings.HasPrefix(argv[1], "--") {
		return false
	}
	return slices.ContainsFunc(argv[1:], func(arg string) bool { return strings.HasPrefix(arg, "-Y") })
}

func parseSSHArgs(args []string) (*sshArgs, error) {
	var s sshArgs
	flags := pflag.NewFlagSet("-Y", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for letter, value := range map[string]*string{"Y": &s.operation, "f": &s.file, "n": &s.namespace, "I": &s.principal, "s": &s.signature, "r": &s.revoked} {
		flags.StringVarP(value, letter, letter, "", "")
	}
	flags.StringArrayVarP(&s.options, "O", "O", nil, "")
	flags.BoolVarP(&s.quiet, "q", "q", false, "")
	flags.BoolVarP(&s.agentOnly, "U", "U", false, "")
	if err := flags.Parse(args); err != nil {
		return nil, reason.Misuse("%w", err).WithHint("-Y takes ssh-keygen's -f, -n, -I, -s, -r, -O, -q and -U")
	}
	if flags.Changed("r") && s.revoked == "" {
		return nil, reason.Misuse("-r is empty")
	}
	// git passes an empty argument in place of -Overify-time for what has no date, such as a signed push.
	if s.inputs = flags.Args(); strings.Join(s.inputs, "") != "" && s.operation != "sign" {
		return nil, reason.Misuse("-Y %s takes no file: the message goes on standard input", s.operation)
	}
	return &s, nil
}

// claimedTime reads -Overify-time, which is local unless it ends in Z.
func (s *sshArgs) claimedTime() (claimed time.Time, err error) {
	for _, option := range s.options {
		switch name, value, _ := strings.Cut(option, "="); strings.ToLower(name) {
		case "verify-time":
			if claimed, err = policy.ParseSSHTime(value, time.Local); err != nil {
				return claimed, reason.Misuse("-Overify-time: %w", err)
			}
		case "hashalg": // Every verifier takes either hash, so the choice changes nothing for the caller.
		default:
			return claimed, reason.Misuse("the option -O%s is not supported", name)
		}
	}
	return claimed, nil
}

// sshKeygen stands in for "ssh-keygen -Y". The policy takes the place of the allowed signers in -f.
func (a *app) sshKeygen(ctx context.Context, args []string) error {
	s, err := parseSSHArgs(args)
	if err != nil {
		return err
	}
	claimed, err := s.claimedTime()
	if err != nil {
		return err
	}
	switch s.operation {
	case "sign":
		if s.file == "" || s.file == stdinName {
			return reason.Misuse("-Y sign needs a key file in -f")
		}
	case "verify", "find-principals", "check-novalidate":
		if s.signature == "" || s.signature == stdinName {
			return reason.Misuse("-Y %s needs a signature file in -s", s.operation)
		}
	default:
		return reason.Misuse("-Y has no operation %q", s.operation).WithHint("it answers sign, verify, find-principals and check-novalidate")
	}
	recording := a.recordTo(ctx, &ledgerFlags{required: true})
	defer recording.close()
	v, err := a.pluginVerifier(recording)
	if err != nil {
		return err
	}
	if s.operation == "sign" {
		return a.sshSign(ctx, v, s)
	}
	signatures, err := a.readSignatures([]string{s.signature})
	if err != nil {
		return err
	}
	var lines []string
	switch s.operation {
	case "verify":
		lines, err = a.sshVerify(ctx, v, s, verifier.SSHRequest{Signature: signatures[0], Namespace: s.namespace, Principal: s.principal, ClaimedTime: claimed})
	case "find-principals":
		lines, err = v.Principals(signatures[0])
		s.quiet = false
	default:
		var key keys.PublicKey
		key, err = v.CheckSSHIntegrity(ctx, a.stdin, signatures[0], s.namespace)
		lines = []string{`Good "` + s.namespace + `" signature with ` + describeSSHKey(key, false)}
	}
	for _, line := range lines {
		if err == nil && !s.quiet {
			a.printf("%s", line)
		}
	}
	return err
}

func (a *app) sshVerify(ctx context.Context, v *verifier.Verifier, s *sshArgs, request verifier.SSHRequest) (lines []string, err error) {
	if s.revoked != "" {
		if request.Revoked, err = readList(a, s.revoked, policy.ParseRevocations); err != nil {
			return nil, err
		}
	}
	tally, err := v.CheckSSH(ctx, a.stdin, request)
	if err != nil {
		return nil, err
	}
	signed := tally.Signatures[0]
	return []string{`Good "` + s.namespace + `" signature for ` + s.principal + " with " + describeSSHKey(signed.Key, len(signed.Principals) > 0)}, nil
}

// describeSSHKey uses ssh-keygen's words, which git parses.
func describeSSHKey(key keys.PublicKey, certified bool) string {
	kind := "ECDSA"
	if key.Type() == keys.RSA || key.Type() == keys.Ed25519 {
		kind = strings.ToUpper(string(key.Type()))
	}
	if key.IsSecurityKey() {
		kind += "-SK"
	}
	if certified {
		kind += "-CERT"
	}
	return kind + " key " + key.Fingerprint()
}

func (a *app) sshSign(ctx context.Context, v *verifier.Verifier, s *sshArgs) error {
	signer, err := a.openKey(ctx, s.file)
	// Like ssh-keygen, fall back from a public key that no agent holds to the private one beside it.
	if private, ok := strings.CutSuffix(s.file, ".pub"); ok && !s.agentOnly && reason.Is(err, keys.SignerUnavailable) {
		if _, missing := os.Stat(private); missing == nil {
			signer, err = a.openKey(ctx, private)
		}
	}
	if err != nil {
		return err
	}
	if len(s.inputs) == 0 {
		s.inputs = []string{stdinName}
	}
	for _, input := range s.inputs {
		if err := a.sshSignFile(ctx, v, signer, s.namespace, input); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) sshSignFile(ctx context.Context, v *verifier.Verifier, signer keys.Signer, namespace, path string) error {
	input, err := a.open(path)
	if err != nil {
		return err
	}
	defer input.Close()
	signature, err := v.SignSSH(ctx, signer, namespace, input)
	if err != nil || path == stdinName {
		a.write(signature)
		return err
	}
	if err = files.Create(path+".sig", signature, 0o644); errors.Is(err, fs.ErrExist) {
		return reason.Misuse("%s.sig exists, and may be someone else's signature", path).WithHint("move it away, or sign standard input")
	}
	return err
}

package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// policyFlags name the key policy. The zero value reads the environment alone.
// No folder is ever searched: whoever sent an archive could have put a policy beside it.
type policyFlags struct {
	path, digest string
	cmd          *cobra.Command
}

func (f *policyFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().StringVar(&f.path, "policy", "", "the key policy `FILE` (default $FLUXSEAL_POLICY)")
	cmd.Flags().StringVar(&f.digest, "policy-digest", "", "refuse a policy file whose digest is not `sha256:HEX` (default $FLUXSEAL_POLICY_DIGEST)")
}

// given reports whether the flag or the environment names a policy.
func (f *policyFlags) given() bool { return f.file() != "" }

func (f *policyFlags) file() string { return cmp.Or(f.path, os.Getenv("FLUXSEAL_POLICY")) }

// load returns the policy. Naming none is wrong usage.
func (f *policyFlags) load(a *app) (*policy.Policy, error) {
	if err := refuseEmptyFlags(f.cmd, "policy", "policy-digest"); err != nil {
		return nil, err
	}
	if !f.given() {
		return nil, reason.Misuse("no key policy was named").
			WithHint("give --policy FILE or set FLUXSEAL_POLICY; 'fluxseal policy init' starts a policy")
	}
	data, err := a.read(f.file(), policy.MaxSize)
	if err != nil {
		return nil, err
	}
	p, err := policy.ParseNamed(f.file(), data)
	pin := cmp.Or(f.digest, os.Getenv("FLUXSEAL_POLICY_DIGEST"))
	if err != nil || pin == "" {
		return p, err
	}
	pinned, err := predicate.ParseDigest(pin)
	if err != nil {
		return nil, reason.Misuse("--policy-digest: %v", err).WithHint("'fluxseal policy check' prints a policy's digest")
	}
	if err := p.CheckDigest(pinned); err != nil {
		return nil, err
	}
	return p, nil
}

// refuseEmptyFlags keeps an unset shell variable from switching a check off.
func refuseEmptyFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if cmd != nil && cmd.Flags().Changed(name) && cmd.Flags().Lookup(name).Value.String() == "" {
			return reason.Misuse("--%s is empty", name).WithHint("give it a value, or leave it out")
		}
	}
	return nil
}

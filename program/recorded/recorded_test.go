package recorded_test

import (
	"crypto/ed25519"
	"fmt"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/recorded"
	"github.com/fluxseal/fluxseal/reason"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func TestADeskMustSayWhetherItRecords(t *testing.T) {
	ctx, signer := t.Context(), must(keys.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	p := must(policy.Parse(fmt.Appendf(nil, "{version: 1, name: acme, serial: 1, keys: [{id: a, public_key: %q, roles: [program_authorizer]}]}", signer.Public().SSH())))
	for name, desk := range map[string]recorded.Desk{
		"neither": {Policy: p},
		"both":    {Policy: p, Ledger: ledgertest.File(t).Open(t, ledger.Options{}), NoLedger: true},
	} {
		for call, err := range map[string]error{
			"Verify":       failure(desk.Verify(ctx, nil, program.Expected{})),
			"VerifyReport": failure(desk.VerifyReport(ctx, nil, nil, recorded.ExpectedReport{})),
			"IssuerFor":    failure(desk.IssuerFor(ctx, signer.Public(), policy.ProgramAuthorizer)),
			"Sign":         failure(desk.Sign(ctx, &program.Program{}, program.Issuer{}, signer)),
		} {
			if !reason.Is(err, reason.InvalidUsage) {
				t.Errorf("%s with %s: got %v", call, name, err)
			}
		}
	}
}

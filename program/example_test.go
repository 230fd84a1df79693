package program_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

func Example() {
	_, private, _ := ed25519.GenerateKey(nil)
	signer, err := keys.NewSigner(private)
	if err != nil {
		log.Fatal(err)
	}
	now, approval := program.TimeOf(time.Now()), predicate.DigestOf([]byte("change 4711"))
	signed, err := program.Sign(context.Background(), &program.Program{
		ID: "release:1.4.0", TenantID: "acme", SubjectID: "ci", Audience: "prod", Version: 1, AuthorizationDigest: approval,
		ObjectiveDigest: predicate.DigestOf([]byte("publish once")), PresentationDigest: predicate.DigestOf([]byte("as shown")),
		IssuedAt: now, ValidFrom: now, ExpiresAt: now.Add(time.Hour), MaxTotalOccurrences: 1, MaxConcurrentEffects: 1,
		Budgets: []program.Budget{{ID: "uploads", Unit: "upload", Limit: 1}},
		Nodes: []program.Node{{
			ID: "publish", MaxOccurrences: 1, Charges: []program.Charge{{BudgetID: "uploads", Amount: 1}},
			Action:             program.Action{Mode: program.Profile, ProfileID: "upload", ProfileDigest: predicate.DigestOf([]byte("any upload"))},
			TrustProgramDigest: predicate.DigestOf([]byte("two reviewers")),
		}},
	}, program.Issuer{ID: "acme", KeyID: "approver"}, signer)
	if err != nil {
		log.Fatal(err)
	}

	pins := program.Pins{"approver": {IssuerID: "acme", Key: signer.Public()}}
	for _, audience := range []string{"prod", "staging"} {
		verified, err := program.Verify(signed.Artifact, pins, program.Expected{
			Context: program.Context{ProgramID: "release:1.4.0", TenantID: "acme", AuthorizationDigest: approval, Audience: audience},
		})
		if err != nil {
			fmt.Println(audience, reason.Of(err).Code)
			continue
		}
		fmt.Println(audience, "may", verified.Program.Nodes[0].ID)
	}
	// Output:
	// prod may publish
	// staging audience_mismatch
}

func ExampleExactAction() {
	action, err := program.ExactAction(map[string]any{
		"action_type": "tool.call.1", "target": "local", "tool": "make", "args": map[string]any{"argv": []string{"make", "release"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(action.CAID)
	fmt.Println(action.Digest)
	// Output:
	// caid:1:tool.call.1:jcs-sha256:bn3fdAWkhPT-6NvbwyVfxRZM_HgXamBj7xSKvZxqRuA
	// sha256:6e7ddf7405a484f4fee8dbdbc3255fc5164cfc78176a6063ef148abd9c6a46e0
}

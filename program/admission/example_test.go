package admission_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// A program lets "publish" happen once, after "build" has committed.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	l := ledger.Open(must(sqlite.Open(ctx, filepath.Join(dir, "ledger.db"), ledger.Create)), ledger.Options{})
	defer l.Close()
	must(l.Init(ctx, policyWith("acme", 1, "roles: [program_authorizer]"), "ledger:test"))

	store := must(admission.OpenOnLedger(l, admission.Config{
		// Just before an action starts, measure again whatever may have changed.
		Currentness: func(_ context.Context, s *admission.Snapshot) (admission.Currentness, error) {
			current := admission.Unchanged(s)
			current.RuntimeMeasurementDigest = predicate.DigestOf([]byte("runtime"))
			return current, nil
		},
		MaxCurrentnessAge: time.Minute,
	}))
	signed := sign(draft("release:1.4.0", program.TimeOf(time.Now())))
	if _, _, err := store.Enroll(ctx, signed.Artifact, contextOf(signed), admission.EnrollOptions{Activate: true}); err != nil {
		log.Print(err)
		return
	}

	run := func(node, id string) error {
		// The body describes the action as the caller measures it.
		body, measured := bodyUnder(signed, id, program.TimeOf(time.Now())), action(node)
		body.CAID, body.ActionDigest = measured.CAID, measured.Digest
		reserved, err := store.Reserve(ctx, admission.Request{ProgramDigest: signed.Digest, NodeID: node, OccurrenceID: id, Admission: body})
		if err != nil {
			return err
		}
		begun, err := store.Begin(ctx, reserved.Claim)
		if err != nil {
			return err
		}
		fmt.Println("running", node)
		receipt := predicate.DigestOf([]byte("exit status 0"))
		_, err = store.RecordOutcome(ctx, begun.Claim, begun.InvocationToken, admission.Outcome{Value: program.Committed, EvidenceDigest: &receipt})
		return err
	}
	for i, node := range []string{"publish", "build", "publish", "publish"} {
		if err := run(node, fmt.Sprint("run:", i)); err != nil {
			fmt.Printf("%s: %v\n", reason.Of(err).Code, err)
		}
	}
	// Output:
	// program_node_unreachable: publish cannot start until build is COMMITTED
	// running build
	// running publish
	// program_occurrence_exhausted: publish has used all its occurrences (1 of 1)
}

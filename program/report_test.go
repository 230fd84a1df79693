package program_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// mixed has step-000 committed, released and failed, and step-001 unresolved, reserved and released.
func mixed() program.ReportRequest {
	p := chain(2, 1)
	p.Nodes[0].MaxOccurrences, p.MaxTotalOccurrences = 2, 6
	return history(p, program.Committed, program.Indeterminate, program.Released, program.Reserved, program.ProvenNotCommitted, program.Released)
}

func TestReportRoundTrip(t *testing.T) {
	for _, request := range []program.ReportRequest{mixed(), history(chain(7, 1), slices.Repeat([]program.State{program.Committed}, 20_000)...)} {
		var copied program.ReportSnapshot
		must(0, json.Unmarshal(must(json.Marshal(request.Snapshot)), &copied))
		request.Snapshot = &copied
		signed := must(program.SignReport(t.Context(), request, issuer, signer))
		verified := must(program.VerifyReport(signed.Artifact, pins, signed.Report.ReportScope, justGenerated))
		if !reflect.DeepEqual(verified.Report, signed.Report) || verified.Digest != signed.Digest {
			t.Error("the report changed on the way")
		}
		// The digest that was streamed is that of the plain canonical form.
		inventory := object{"@version": program.ReportFormat + ":OCCURRENCE-INVENTORY", "occurrences": copied.Occurrences}
		if signed.Report.InventoryDigest != must(program.DigestOf(inventory)) {
			t.Error("wrong inventory digest")
		}
	}
}

func TestReportBuildingRefusals(t *testing.T) {
	type request = program.ReportRequest
	for _, c := range []struct {
		want reason.Code
		edit func(r *request, s *program.RuntimeState, o []program.Occurrence)
	}{
		{program.IdentifierInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.ID = "" }},
		{program.ReportSignerInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.RelyingPartyID = "other" }},
		{program.IntervalInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Interval.End = start }},
		{program.ReportTimeInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.GeneratedAt-- }},
		{program.VerificationInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Program = nil }},
		{program.ReportIntervalInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Interval.Start++ }},
		{program.RuntimeStatusInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.StatusExpiresAt = start + 10 }},
		{program.RuntimeSupersessionInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Status = program.Superseded }},
		{program.RuntimeBudgetInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Budgets[1].Limit++ }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Program = chain(2, 0) }},
		{program.InventoryMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.TotalOccurrences-- }},
		{program.BudgetReconciliationInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Budgets[0].Consumed-- }},
		{program.OccurrenceDuplicated, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[5].ID = o[0].ID }},
		{program.OccurrenceDuplicated, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[5].AdmissionID = o[0].AdmissionID }},
		{program.OccurrenceTimeInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].UpdatedAt = start + 11 }},
		{program.OccurrenceProgramMismatch, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].TenantID = "other" }},
		{program.OccurrenceNodeUnknown, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].NodeID = "other" }},
		{program.OccurrenceChargeMismatch, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].Charges = o[0].Charges[:1] }},
		{program.OccurrenceCeilingInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[1].State = program.Committed }},
		{program.OccurrenceCeilingInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].State = program.Invoking }},
	} {
		r := mixed()
		c.edit(&r, r.Snapshot.State, r.Snapshot.Occurrences)
		r.Snapshot = must(program.NewReportSnapshot(r.Snapshot.State, r.Snapshot.Occurrences))
		if _, err := program.SignReport(t.Context(), r, issuer, signer); codeOf(err) != c.want {
			t.Errorf("got %s (%v), want %s", codeOf(err), err, c.want)
		}
	}
}

func TestSignedReportFaults(t *testing.T) {
	request := mixed()
	good := must(program.SignReport(t.Context(), request, issuer, signer)).Artifact
	bucket := func(b object, i int) object { return item(b, "node_buckets", i) }
	for _, c := range []struct {
		want reason.Code
		edit func(object)
	}{
		{"", func(object) {}},
		{program.ReportSchemaInvalid, func(b object) { b["relying_party_id"] = "other" }},
		{program.ReportSchemaInvalid, func(b object) { b["budget_usage"], b["tenant_id"] = 1, 1 }},
		{program.IntervalInvalid, func(b object) { b["report_interval"].(object)["x"] = 1 }},
		{program.InstantInvalid, func(b object) { b["report_interval"].(object)["start"] = "2030-03-01T09:00:00Z" }},
		{program.ReportTimeInvalid, func(b object) { b["generated_at"] = start }},
		{program.ReportSupersessionInvalid, func(b object) { b["status"] = "SUPERSEDED" }},
		{program.ReportSupersessionInvalid, func(b object) { b["supersession"].(object)["supersedes_program_digest"] = b["program_digest"] }},
		{program.ReportBucketsInvalid, func(b object) { b["budget_usage"], b["node_buckets"] = nil, nil }},
		{program.ReportBucketsInvalid, func(b object) { bucket(b, 0)["max_occurrences"] = 3 }},
		{program.ReportBucketsInvalid, func(b object) { bucket(b, 1)["released_pre_entry"] = bucket(b, 0)["released_pre_entry"] }},
		{program.ReportBucketsInvalid, func(b object) { slices.Reverse(bucket(b, 0)["terminal_recorded_outcomes"].([]any)) }},
		{program.ReportBudgetsInvalid, func(b object) { item(b, "budget_usage", 1)["remaining"] = 0 }},
		{program.ProgramVersionMismatch, func(b object) { b["program_version"] = 2 }},
		{program.ProgramDigestMismatch, func(b object) { b["program_digest"] = digestOf("other") }},
		{program.AudienceMismatch, func(b object) { b["audience"] = "other" }},
		{program.ReportInFuture, func(b object) { b["generated_at"] = start + 11 }},
		// These agree with themselves, and not with the program.
		{program.ReportBucketsInvalid, func(b object) { b["node_buckets"] = b["node_buckets"].([]any)[:1] }},
		{program.ReportBucketsInvalid, func(b object) { bucket(b, 0)["released_pre_entry"] = []any{"a", "b"} }},
		{program.ReportBucketsInvalid, func(b object) {
			item(bucket(b, 0), "terminal_recorded_outcomes", 0)["outcome"] = "PROVEN_NOT_COMMITTED"
		}},
		{program.ReportBucketsInvalid, func(b object) {
			failed := item(bucket(b, 0), "terminal_recorded_outcomes", 1)["occurrence_id"]
			bucket(b, 0)["unresolved_post_entry"] = []any{object{"occurrence_id": failed, "recorded_state": "INVOKING"}}
			bucket(b, 0)["terminal_recorded_outcomes"] = bucket(b, 0)["terminal_recorded_outcomes"].([]any)[:1]
		}},
		{program.ReportBudgetsInvalid, func(b object) { item(b, "budget_usage", 1)["reserved"], item(b, "budget_usage", 1)["consumed"] = 3, 1 }},
	} {
		if _, err := program.VerifyReportOn(resigned(good, c.edit), pins, request.Program, justGenerated); codeOf(err) != c.want {
			t.Errorf("got %s (%v), want %s", codeOf(err), err, c.want)
		}
	}
	for age, want := range map[time.Duration]reason.Code{time.Minute: "", time.Minute + time.Millisecond: program.ReportStale} {
		_, err := program.VerifyReportOn(good, pins, request.Program, program.Freshness{Now: justGenerated.Now.Add(age), MaxAge: time.Minute})
		wantCode(t, err, want)
	}
	_, err := program.VerifyReport(good, pins, program.ReportScope{}, justGenerated)
	wantCode(t, err, program.ReportContextRequired)
}

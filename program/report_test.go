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
		{program.VerificationInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Program.Program = nil }},
		{program.IdentifierInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.RelyingPartyID = "" }},
		{program.InstantInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Interval.Start = -1 << 50 }},
		{program.InstantInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.GeneratedAt = 1 << 50 }},
		{program.ReportIntervalInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.RegisteredAt = start + 11 }},
		{program.RuntimeStatusInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.StatusObservedAt = start + 11 }},
		{program.ReportIntervalInvalid, func(r *request, _ *program.RuntimeState, _ []program.Occurrence) { r.Interval.Start++ }},
		{program.RuntimeStatusInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.StatusExpiresAt = start + 10 }},
		{program.RuntimeSupersessionInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Status = program.Superseded }},
		{program.RuntimeBudgetInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Budgets[1].Limit++ }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Program = chain(2, 0) }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.ProgramDigest[0]++ }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.AuthorizerID = "other" }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.TenantID = "other" }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.ProgramID = "other" }},
		{program.RuntimeProgramMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Version++ }},
		{program.RuntimeBudgetInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Budgets[1].Consumed = 1 << 50 }},
		{program.InventoryMismatch, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.TotalOccurrences-- }},
		{program.BudgetReconciliationInvalid, func(_ *request, s *program.RuntimeState, _ []program.Occurrence) { s.Budgets[0].Consumed-- }},
		{program.OccurrenceDuplicated, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[5].ID = o[0].ID }},
		{program.OccurrenceDuplicated, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[5].AdmissionID = o[0].AdmissionID }},
		{program.OccurrenceTimeInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].UpdatedAt = start + 11 }},
		{program.OccurrenceProgramMismatch, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].TenantID = "other" }},
		{program.OccurrenceProgramMismatch, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].ProgramDigest[0]++ }},
		{program.OccurrenceTimeInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].CreatedAt-- }},
		{program.OccurrenceTimeInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) { o[0].CreatedAt += 2 }},
		{program.OccurrenceChargeInvalid, func(_ *request, _ *program.RuntimeState, o []program.Occurrence) {
			o[0].Charges = slices.Repeat(o[0].Charges, 2)
		}},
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

func TestMalformedSnapshotsAreNotSigned(t *testing.T) {
	// NewReportSnapshot would mend these faults, so the marker is made here.
	mark := func(s *program.ReportSnapshot) {
		var members object
		must(0, json.Unmarshal(must(json.Marshal(s)), &members))
		delete(members, "snapshot_marker")
		s.Marker = must(program.DomainDigest(program.SnapshotFormat+":MARKER", members))
	}
	type request = program.ReportRequest
	for _, c := range []struct {
		want reason.Code
		edit func(*request)
	}{
		{program.ReportInputInvalid, func(r *request) { r.Snapshot = nil }},
		{program.RuntimeStateInvalid, func(r *request) { r.Snapshot.State = nil }},
		{program.RuntimeStateInvalid, func(r *request) { r.Snapshot.State.Program = nil }},
		{program.SnapshotOrderInvalid, func(r *request) { slices.Reverse(r.Snapshot.Occurrences); mark(r.Snapshot) }},
		{program.SnapshotBindingInvalid, func(r *request) { r.Snapshot.TenantID = "other"; mark(r.Snapshot) }},
		{program.SnapshotBindingInvalid, func(r *request) { r.Snapshot.ProgramDigest[0]++; mark(r.Snapshot) }},
	} {
		r := mixed()
		c.edit(&r)
		if _, err := program.SignReport(t.Context(), r, issuer, signer); codeOf(err) != c.want {
			t.Errorf("got %s (%v), want %s", codeOf(err), err, c.want)
		}
	}
}

func TestAMalformedIssuerSignsNoReport(t *testing.T) {
	for _, malformed := range []program.Issuer{{KeyID: issuer.KeyID}, {ID: issuer.ID}} {
		r := mixed()
		r.RelyingPartyID = malformed.ID
		_, err := program.SignReport(t.Context(), r, malformed, signer)
		wantCode(t, err, program.ReportSignerInvalid)
	}
}

func TestAHistoryBeyondTheProgramIsNotSigned(t *testing.T) {
	p := chain(1, 0)
	p.MaxTotalOccurrences = 1
	_, err := program.SignReport(t.Context(), history(p, program.Released, program.Committed), issuer, signer)
	wantCode(t, err, program.InventoryMismatch)

	// These charges add up to 1<<64, which an int64 takes for nothing spent.
	p = chain(1, 0)
	p.Nodes[0].Charges[0].Amount = 1 << 52
	_, err = program.SignReport(t.Context(), history(p, slices.Repeat([]program.State{program.Committed}, 1<<12)...), issuer, signer)
	wantCode(t, err, program.BudgetReconciliationInvalid)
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
		{program.ReportBucketsInvalid, func(b object) { bucket(b, 0)["never_attempted"].(object)["unallocated_occurrence_count"] = 1 }},
		{program.ReportBucketsInvalid, func(b object) { bucket(b, 0)["never_attempted"].(object)["unallocated_occurrence_count"] = "0" }},
		{program.ReportBudgetsInvalid, func(b object) { item(b, "budget_usage", 1)["remaining"] = 0 }},
		{program.ProgramVersionMismatch, func(b object) { b["program_version"] = 2 }},
		{program.ProgramDigestMismatch, func(b object) { b["program_digest"] = digestOf("other") }},
		{program.AudienceMismatch, func(b object) { b["audience"] = "other" }},
		{program.ReportInFuture, func(b object) { b["generated_at"] = start + 11 }},
		// These agree with themselves, and not with the program.
		{program.ReportBudgetsInvalid, func(b object) { b["budget_usage"] = b["budget_usage"].([]any)[:1] }},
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
	for _, on := range []*program.Verified{nil, {}} {
		_, err = program.VerifyReportOn(good, pins, on, justGenerated)
		wantCode(t, err, program.ReportContextRequired)
	}
	_, err = program.VerifyReportOn(good, pins, request.Program, program.Freshness{Now: justGenerated.Now, MaxAge: -1})
	wantCode(t, err, program.ReportContextRequired)
	_, err = program.VerifyReportOn(make([]byte, program.MaxReportSize+1), pins, request.Program, justGenerated)
	wantCode(t, err, reason.LimitExceeded)
}

func TestAReportNamesItsProgramsPredecessor(t *testing.T) {
	p := chain(1, 0)
	p.Version, p.Supersedes = 2, new(digestOf("version 1"))
	request := history(p)
	good := must(program.SignReport(t.Context(), request, issuer, signer)).Artifact
	must(program.VerifyReportOn(good, pins, request.Program, justGenerated))
	other := resigned(good, func(b object) { b["supersession"].(object)["supersedes_program_digest"] = digestOf("other") })
	_, err := program.VerifyReportOn(other, pins, request.Program, justGenerated)
	wantCode(t, err, program.ReportSupersessionInvalid)
}

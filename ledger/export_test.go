package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

func export(t testing.TB, l *ledger.Ledger, options ledger.ExportOptions) string {
	t.Helper()
	var out bytes.Buffer
	_, err := l.Export(t.Context(), &out, options)
	must(t, err)
	return out.String()
}

func checkExport(t testing.TB, export string, checkpoints ...*ledger.Checkpoint) error {
	_, err := ledger.CheckExport(t.Context(), strings.NewReader(export), ledger.CheckOptions{Checkpoints: checkpoints})
	return err
}

func TestExportChecksOffline(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		populate(t, l, 5)
		older := checkpoint(t, l)
		fill(t, l, 11)
		whole := export(t, l, ledger.ExportOptions{})
		summary, err := ledger.CheckExport(t.Context(), strings.NewReader(whole), ledger.CheckOptions{})
		if err != nil || summary.Records != 11 || summary.Evidence != 3 {
			t.Fatalf("got %+v, %v", summary, err)
		}
		must(t, checkExport(t, whole, older, checkpoint(t, l)))

		passes := ledger.ExportOptions{Filter: ledger.Filter{Verdict: "pass"}}
		wantCode(t, checkExport(t, export(t, l, passes), older), reason.Unchecked, ledger.ProofMissing)
		passes.Checkpoints = []*ledger.Checkpoint{older}
		part := export(t, l, passes)
		must(t, checkExport(t, part, older))

		for _, good := range []string{whole, part} {
			lines := slices.Collect(strings.Lines(good))
			for i := range lines {
				wantCode(t, checkExport(t, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), "")), reason.Refused, ledger.ExportInvalid)
			}
			for _, bad := range []string{
				strings.Replace(good, "release-1", "release-2", 1),
				strings.Replace(good, `{"evidence":"c2ln`, `{"evidence":"U2ln`, 1),
				strings.Replace(good, `{"end"`, `{"evidence":"c2ln"}`+"\n"+`{"end"`, 1),
				strings.Replace(good, `{"end"`, lines[len(lines)-2]+`{"end"`, 1),
				strings.TrimSuffix(good, "}\n") + `,"approved":true}`,
				strings.Replace(good, `{"format"`, `{"approved":true,"format"`, 1),
				strings.Replace(good, `{"format":"`, `{"format":"other-`, 1),
				good + lines[len(lines)-1],
			} {
				wantCode(t, checkExport(t, bad), reason.Refused, ledger.ExportInvalid)
			}
		}
		// The last record is dropped, or gives way to a copy of the one before, and the count still fits.
		lines := slices.Collect(strings.Lines(whole))
		rest := strings.Join(lines[:len(lines)-2], "")
		for _, bad := range []string{rest + `{"end":10}`, rest + lines[len(lines)-3] + `{"end":11}`} {
			wantCode(t, checkExport(t, bad), reason.Refused, ledger.ExportInvalid)
		}
		if err := checkExport(t, strings.Replace(whole, `{\"version\":1`, `{\"version\":2`, 1)); err == nil || !strings.Contains(err.Error(), "the record is malformed") {
			t.Errorf("a record of another version: %v", err)
		}
		wantCode(t, checkExport(t, strings.Replace(whole, "export/v1", "export/v2", 1)), reason.Unchecked, reason.Unsupported)

		fill(t, l, 12)
		wantCode(t, checkExport(t, whole, checkpoint(t, l)), reason.Refused, ledger.CheckpointMismatch)

		// The same ledger, with another history after the third record.
		at.Exec(t, "DELETE FROM {log} WHERE seq > 2")
		fill(t, l, 11)
		wantCode(t, checkExport(t, export(t, l, ledger.ExportOptions{}), older), reason.Refused, ledger.CheckpointMismatch)
		wantCode(t, checkExport(t, whole, checkpoint(t, l)), reason.Refused, ledger.CheckpointMismatch)
	})
}

func TestAnEmptyLedgerHasNoExport(t *testing.T) {
	_, err := ledgertest.File(t).Open(t, ledger.Options{}).Export(t.Context(), io.Discard, ledger.ExportOptions{})
	wantCode(t, err, reason.Refused, ledger.Empty)
}

func TestAnExportIsNotWrittenWithoutItsCosignature(t *testing.T) {
	l := ledgertest.File(t).Open(t, ledger.Options{})
	fill(t, l, 1)
	if _, err := l.Export(t.Context(), io.Discard, ledger.ExportOptions{Cosigner: unwillingSigner{signer(t, 1)}}); err == nil {
		t.Error("the export was written")
	}
}

type unwillingSigner struct{ keys.Signer }

func (unwillingSigner) Sign(context.Context, []byte) ([]byte, error) { return nil, errors.New("no") }

func TestAnExportLineIsCapped(t *testing.T) {
	_, err := ledger.CheckExport(t.Context(), bytes.NewReader(make([]byte, 2*ledger.MaxValue+1)), ledger.CheckOptions{})
	if !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("got %v", err)
	}
}

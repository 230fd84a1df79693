package ledger_test

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

var writeSamples = flag.Bool("write-samples", false, "write the sample files of this schema version")

func sample(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	must(t, err)
	return data
}

func writeSample(t *testing.T) {
	at := ledgertest.File(t)
	l := at.Open(t, ledger.Options{})
	populate(t, l, 5)
	older := checkpoint(t, l)
	exported := export(t, l, ledger.ExportOptions{})
	update(t, l, func(tx *ledger.Tx) {
		for range segment { // Enough for an index.
			tx.Append(ledger.Record{Kind: ledger.KindState})
		}
	})
	must(t, l.Close())
	file, err := os.ReadFile(string(at))
	must(t, err)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	must(t, err)
	for name, data := range map[string][]byte{
		"ledger.db.zst": encoder.EncodeAll(file, nil), "checkpoint": older.Bytes(), "export.jsonl": []byte(exported),
	} {
		must(t, os.WriteFile(filepath.Join("testdata", "v1", name), data, 0o644))
	}
}

// Every later release must open, search, extend and check what version 1 wrote.
func TestVersion1(t *testing.T) {
	if *writeSamples {
		writeSample(t)
	}
	file, err := zstd.DecodeTo(nil, sample(t, "ledger.db.zst"))
	must(t, err)
	at := ledgertest.File(t)
	must(t, os.WriteFile(string(at), file, 0o600))
	older, err := ledger.ParseCheckpoint(sample(t, "checkpoint"))
	must(t, err)
	must(t, checkExport(t, string(sample(t, "export.jsonl")), older))

	l := at.Open(t, ledger.Options{})
	if found := records(t, l, ledger.Filter{Digest: digestOf(4)}); len(found) != 1 || found[0].Subject != "release-4" {
		t.Fatalf("found %+v", found)
	}
	update(t, l, func(tx *ledger.Tx) {
		budget, _ := tx.Get("budget")
		audience, _ := tx.Audience()
		got := []string{string(budget), audience, standings(tx.Policy()), standings(tx.Observe(policyWith(t, 3, "ACTIVE", "ACTIVE")))}
		if !slices.Equal(got, []string{"1", "test:audience", "ACTIVE REVOKED", "ACTIVE REVOKED"}) {
			t.Fatalf("got %q", got)
		}
	})
	must(t, check(t, l, older))
}

func TestABackupOfALedgerInUseIsALedger(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l, backup := at.Open(t, ledger.Options{}), at.Another(t)
		populate(t, l, 5)
		if at.IsPostgres() {
			dump := filepath.Join(t.TempDir(), "dump")
			must(t, exec.Command(testenv.PostgresProgram(t, "pg_dump"), "-t", "fluxseal_*", "-Fc", "-f", dump, string(at)).Run())
			must(t, exec.Command(testenv.PostgresProgram(t, "pg_restore"), "-d", string(backup), dump).Run())
		} else {
			at.Exec(t, "VACUUM INTO '"+string(backup)+"'")
		}
		restored := backup.Open(t, ledger.Options{})
		view(t, restored, func(*ledger.Tx) { must(t, restored.Update(t.Context(), increment)) })
		must(t, check(t, restored, checkpoint(t, l)))
	})
}

func TestANewerSchemaIsRefusedAlsoOnceOpen(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		must(t, l.Update(t.Context(), increment))
		if at.IsPostgres() {
			at.Exec(t, "UPDATE fluxseal_schema SET version = 2")
		} else {
			at.Exec(t, "PRAGMA user_version = 2")
		}
		wantCode(t, l.Update(t.Context(), increment), reason.Unchecked, ledger.NewerSchema)
		_, err := at.Database(t.Context(), ledger.Create)
		wantCode(t, err, reason.Unchecked, ledger.NewerSchema)
	})
}

func TestOnlyOneOpenerCreates(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		for _, access := range []ledger.Access{ledger.ReadOnly, ledger.ReadWrite} {
			_, err := at.Database(t.Context(), access)
			wantCode(t, err, reason.Unchecked, ledger.NotFound)
		}
		created := make([]bool, 8)
		var group sync.WaitGroup
		for i := range created {
			group.Go(func() {
				db, err := at.Database(t.Context(), ledger.Create)
				if err != nil {
					t.Error(err)
					return
				}
				created[i] = db.Created()
				db.Close()
			})
		}
		group.Wait()
		if n := len(slices.DeleteFunc(created, func(created bool) bool { return !created })); n != 1 {
			t.Fatalf("%d openers created the ledger", n)
		}
		db, err := at.Database(t.Context(), ledger.ReadOnly)
		must(t, err)
		defer db.Close()
		wantCode(t, ledger.Open(db, ledger.Options{}).Update(t.Context(), increment), reason.Unchecked, ledger.Unavailable)
	})
}

func FuzzParseCheckpoint(f *testing.F) {
	f.Add(sample(f, "checkpoint"))
	good, err := ledger.ParseCheckpoint(sample(f, "checkpoint"))
	must(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := ledger.ParseCheckpoint(data)
		if err != nil {
			wantCode(t, err, reason.Refused, ledger.CheckpointInvalid)
		} else if c.Origin == good.Origin && (c.Size != good.Size || c.Root != good.Root) {
			t.Fatalf("accepted %+v, which the ledger never signed", c)
		}
	})
}

func FuzzCheckExport(f *testing.F) {
	f.Add(sample(f, "export.jsonl"))
	older, err := ledger.ParseCheckpoint(sample(f, "checkpoint"))
	must(f, err)
	subjects := []string{"acme", "release-1", "release-1", "release-3", "release-4"}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ledger.CheckExport(t.Context(), bytes.NewReader(data), ledger.CheckOptions{
			Checkpoints: []*ledger.Checkpoint{older},
			Visit: func(r *ledger.Record) {
				if r.Subject != subjects[r.Seq] {
					t.Fatalf("accepted %+v, which the log never held", r)
				}
			},
		})
	})
}

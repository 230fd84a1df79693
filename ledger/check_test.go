package ledger_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// segment is the number of records that are indexed together.
const segment = 4096

func checkpoint(t testing.TB, l *ledger.Ledger) (c *ledger.Checkpoint) {
	t.Helper()
	must(t, l.View(t.Context(), func(tx *ledger.Tx) (err error) {
		c, err = tx.Checkpoint()
		return err
	}))
	return c
}

func check(t testing.TB, l *ledger.Ledger, checkpoints ...*ledger.Checkpoint) error {
	_, err := l.Check(t.Context(), ledger.CheckOptions{Checkpoints: checkpoints})
	return err
}

// populate gives a ledger something of everything, in size records.
func populate(t testing.TB, l *ledger.Ledger, size int) {
	t.Helper()
	p := policyWith(t, 2, "ACTIVE", "REVOKED")
	_, err := l.Init(t.Context(), p, "test:audience")
	must(t, err)
	for _, budget := range []string{"2", "1"} {
		update(t, l, func(tx *ledger.Tx) {
			tx.Put("budget", []byte(budget))
			record := verification(1)
			record.Policy, record.Evidence = tx.KeepPolicy(p), []predicate.Digest{tx.Keep([]byte("signature " + budget))}
			tx.Append(record)
		})
	}
	fill(t, l, size)
}

func TestCheckCatchesEachEdit(t *testing.T) {
	// <text> is a byte string, and each edit is undone from copies of the tables.
	edits := []struct {
		name, sql string
		want      reason.Code
	}{
		{"record edited", `UPDATE {log} SET record = replace(record, '"refused"', '"pass"') WHERE seq = 6`, ledger.Tampered},
		{"record deleted", `DELETE FROM {log} WHERE seq = 6`, ledger.Tampered},
		{"first record deleted", `DELETE FROM {log} WHERE seq = 0`, ledger.Tampered},
		{"record and its hash replaced", `DELETE FROM {log} WHERE seq = 6; INSERT INTO {log} SELECT 6, hashes, terms, record FROM {log} WHERE seq = 8`, ledger.Tampered},
		{"record added", `INSERT INTO {log} SELECT seq + 2, hashes, terms, record FROM {log} WHERE seq = 4098`, ledger.Tampered},
		{"hashes edited", `UPDATE {log} SET hashes = substr(hashes, 1, 32) WHERE seq = 7`, ledger.Tampered},
		{"record hidden from searches", `UPDATE {log} SET terms = substr(terms, 1, 8) WHERE seq = 4098`, ledger.Tampered},
		{"tail cut off", `DELETE FROM {log} WHERE seq > 4097`, ledger.CheckpointMismatch},
		{"index edited", `UPDATE {state} SET value = <> WHERE key = <index/00000000/07>`, ledger.Tampered},
		{"state set back", `UPDATE {state} SET value = <2> WHERE key = <state/budget>`, ledger.Tampered},
		{"state deleted", `DELETE FROM {state} WHERE key = <state/budget>`, ledger.Tampered},
		{"state added", `INSERT INTO {state} VALUES (<state/more>, <>)`, ledger.Tampered},
		{"revocation forgotten", `DELETE FROM {state} WHERE substr(key, 1, 6) = <trust/>`, ledger.Tampered},
		{"audience edited", `UPDATE {state} SET value = <{}> WHERE key = <ledger/programs>`, ledger.Tampered},
		{"evidence edited", `UPDATE {state} SET value = <forged> WHERE value = <signature 1>`, ledger.Tampered},
		{"evidence deleted", `DELETE FROM {state} WHERE value = <signature 1>`, ledger.Tampered},
		{"key deleted", `DELETE FROM {state} WHERE key = <ledger/checkpoint-key>`, ledger.Tampered},
	}
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		populate(t, l, segment+4)
		seen := checkpoint(t, l)
		at.Exec(t, `CREATE TABLE log_copy AS SELECT * FROM {log} WHERE seq NOT BETWEEN 10 AND 4090;
			CREATE TABLE state_copy AS SELECT * FROM {state}`)
		for _, edit := range edits {
			t.Run(edit.name, func(t *testing.T) {
				at.Exec(t, withByteStrings(at, edit.sql))
				wantCode(t, check(t, l, seen), reason.Refused, edit.want)
			})
			at.Exec(t, `DELETE FROM {log} WHERE seq NOT BETWEEN 10 AND 4090; INSERT INTO {log} SELECT * FROM log_copy;
				DELETE FROM {state}; INSERT INTO {state} SELECT * FROM state_copy`)
		}
		must(t, check(t, l, seen))

		at.Exec(t, `INSERT INTO {log} SELECT -1, hashes, terms, record FROM {log} WHERE seq = 1`)
		wantCode(t, check(t, l, seen), reason.Unchecked, ledger.Damaged)
		at.Exec(t, `DELETE FROM {log}; DELETE FROM {state}`)
		wantCode(t, check(t, l, seen), reason.Refused, ledger.CheckpointMismatch)
	})
}

// rewriteLast edits a ledger's last record and makes its hash fit, as anyone who can write the file could.
func rewriteLast(t *testing.T, at ledgertest.Location, l *ledger.Ledger, change func(*ledger.Record)) {
	all := records(t, l, ledger.Filter{})
	last := all[len(all)-1]
	change(last)
	data, err := json.Marshal(last, json.Deterministic(true))
	must(t, err)
	hash := tlog.RecordHash(data)
	at.Exec(t, fmt.Sprintf("UPDATE {log} SET record = CAST(x'%x' AS TEXT), hashes = x'%x' WHERE seq = %d", data, hash[:], last.Seq))
}

func TestARecordWithPartOfAStateHashIsRefused(t *testing.T) {
	for _, change := range []func(*ledger.Record){
		func(r *ledger.Record) { r.State.Added = []byte{1} },
		func(r *ledger.Record) { r.State.Removed = []byte{1} },
	} {
		at := ledgertest.File(t)
		l := at.Open(t, ledger.Options{})
		fill(t, l, 3)
		rewriteLast(t, at, l, change)
		err := check(t, at.Open(t, ledger.Options{}))
		if wantCode(t, err, reason.Refused, ledger.Tampered); !strings.Contains(err.Error(), "malformed") {
			t.Error(err)
		}
	}
}

func TestCheckFindsARowThatNoScanReaches(t *testing.T) {
	at := ledgertest.File(t)
	l := at.Open(t, ledger.Options{})
	fill(t, l, 3)
	at.Exec(t, "INSERT INTO {state} VALUES (x'ff', x'00')")
	wantCode(t, check(t, l), reason.Unchecked, ledger.Damaged)
}

func withByteStrings(at ledgertest.Location, sql string) string {
	literal := "x'%x'"
	if at.IsPostgres() {
		literal = `'\x%x'::bytea`
	}
	for {
		before, rest, found := strings.Cut(sql, "<")
		if !found {
			return sql
		}
		text, after, _ := strings.Cut(rest, ">")
		sql = before + fmt.Sprintf(literal, text) + after
	}
}

func TestAnEditStaysVisibleAfterItIsOverwritten(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		populate(t, at.Open(t, ledger.Options{}), 3)
		at.Exec(t, withByteStrings(at, `UPDATE {state} SET value = <2> WHERE key = <state/budget>`))
		l := at.Open(t, ledger.Options{})
		update(t, l, func(tx *ledger.Tx) { tx.Put("budget", []byte("1")) })
		wantCode(t, check(t, l), reason.Refused, ledger.Tampered)
	})
}

func TestAnOlderCopyDoesNotExtendACheckpoint(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		populate(t, l, 5)
		early := checkpoint(t, l)
		at.Exec(t, `CREATE TABLE state_copy AS SELECT * FROM {state}`)
		must(t, l.Update(t.Context(), increment))
		late := checkpoint(t, l)
		at.Exec(t, `DELETE FROM {log} WHERE seq >= 5; DELETE FROM {state}; INSERT INTO {state} SELECT * FROM state_copy`)

		for _, size := range []int{5, 6, 9} {
			fill(t, l, size)
			must(t, check(t, l, early))
			wantCode(t, check(t, l, early, late), reason.Refused, ledger.CheckpointMismatch)
			view(t, l, func(tx *ledger.Tx) {
				_, err := tx.ProveExtends(late)
				wantCode(t, err, reason.Refused, ledger.CheckpointMismatch)
			})
		}
		another := at.Another(t).Open(t, ledger.Options{})
		populate(t, another, 9)
		wantCode(t, check(t, another, early), reason.Refused, ledger.CheckpointMismatch)
	})
}

// merkleTreeHash is the definition in RFC 6962, section 2.1.
func merkleTreeHash(leaves [][]byte) tlog.Hash {
	if len(leaves) == 1 {
		return sha256.Sum256(append([]byte{0}, leaves[0]...))
	}
	split := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	left, right := merkleTreeHash(leaves[:split]), merkleTreeHash(leaves[split:])
	return sha256.Sum256(bytes.Join([][]byte{{1}, left[:], right[:]}, nil))
}

func TestTreeAndProofs(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		handles := []*ledger.Ledger{at.Open(t, ledger.Options{}), at.Open(t, ledger.Options{})}
		var leaves [][]byte
		var checkpoints []*ledger.Checkpoint
		for size := 1; size <= 35; size++ {
			l := handles[size/3%2]
			fill(t, l, size)
			leaf, err := json.Marshal(records(t, l, ledger.Filter{})[size-1], json.Deterministic(true))
			must(t, err)
			leaves, checkpoints = append(leaves, leaf), append(checkpoints, checkpoint(t, l))
			present := checkpoints[size-1]
			if present.Root != merkleTreeHash(leaves) {
				t.Fatalf("wrong root at size %d", size)
			}
			view(t, l, func(tx *ledger.Tx) {
				for i, older := range checkpoints {
					inclusion, err := tx.ProveRecord(int64(i))
					must(t, err)
					must(t, tlog.CheckRecord(inclusion, present.Size, present.Root, int64(i), tlog.RecordHash(leaves[i])))
					consistency, err := tx.ProveExtends(older)
					must(t, err)
					must(t, tlog.CheckTree(consistency, present.Size, present.Root, older.Size, older.Root))
				}
			})
		}
		must(t, check(t, handles[0], checkpoints...))
	})
}

func TestCheckpointIsAStandardNote(t *testing.T) {
	l := ledgertest.File(t).Open(t, ledger.Options{})
	fill(t, l, 3)
	c := checkpoint(t, l)
	cosigner, stranger := signer(t, 1), signer(t, 2)
	wantCode(t, c.CheckCosigner(cosigner.Public()), reason.Refused, ledger.CheckpointInvalid)
	must(t, c.Cosign(t.Context(), cosigner))

	own, _ := hex.DecodeString(strings.TrimPrefix(c.Origin, "fluxseal/ledger/"))
	for _, public := range []ed25519.PublicKey{own, cosigner.Public().Crypto().(ed25519.PublicKey)} {
		key, err := note.NewEd25519VerifierKey(c.Origin, public)
		must(t, err)
		verifier, err := note.NewVerifier(key)
		must(t, err)
		_, err = note.Open(c.Bytes(), note.VerifierList(verifier))
		must(t, err)
	}

	saved := "\ufeff" + strings.ReplaceAll(strings.TrimSpace(string(c.Bytes())), "\n", "\r\n")
	parsed, err := ledger.ParseCheckpoint([]byte(saved))
	must(t, err)
	must(t, parsed.CheckCosigner(cosigner.Public()))
	wantCode(t, parsed.CheckCosigner(stranger.Public()), reason.Refused, ledger.CheckpointInvalid)

	_, err = ledger.ParseCheckpoint(bytes.Replace(c.Bytes(), []byte("\n3\n"), []byte("\n2\n"), 1))
	wantCode(t, err, reason.Refused, ledger.CheckpointInvalid)
	parsed.Size--
	wantCode(t, parsed.CheckCosigner(cosigner.Public()), reason.Refused, ledger.CheckpointInvalid)
	c.Origin += "0"
	wantCode(t, check(t, l, c), reason.Refused, ledger.CheckpointMismatch)
	wantCode(t, checkpoint(t, l).CheckExtends(c, nil), reason.Refused, ledger.CheckpointMismatch)
}

func TestAnOpenLedgerForgetsALogThatWasReplaced(t *testing.T) {
	at := ledgertest.File(t)
	l, other := at.Open(t, ledger.Options{}), at.Open(t, ledger.Options{})
	fill(t, l, 2)
	update(t, l, func(tx *ledger.Tx) { tx.Put("budget", []byte("1")) })
	at.Exec(t, "DELETE FROM {log} WHERE seq = 2")
	update(t, other, func(tx *ledger.Tx) { tx.Put("budget", []byte("0")) })
	update(t, l, func(tx *ledger.Tx) {
		if budget, err := tx.Get("budget"); string(budget) != "0" {
			t.Errorf("the budget is %q, %v", budget, err)
		}
	})
}

func TestEditedEvidenceIsNotHandedOut(t *testing.T) {
	at := ledgertest.File(t)
	l := at.Open(t, ledger.Options{})
	populate(t, l, 3)
	at.Exec(t, "UPDATE {state} SET value = 'forged' WHERE value = CAST('signature 1' AS BLOB)")
	if err := check(t, l); err == nil || !strings.Contains(err.Error(), "does not match its digest") {
		t.Errorf("check: %v", err)
	}
	view(t, l, func(tx *ledger.Tx) {
		_, err := tx.Evidence(predicate.DigestOf([]byte("signature 1")))
		wantCode(t, err, reason.Unchecked, ledger.Damaged)
	})
}

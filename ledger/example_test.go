package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
)

// A right that can be spent once, however many processes race for it.
func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "ledger.db"), ledger.Create)
	if err != nil {
		log.Print(err)
		return
	}
	l := ledger.Open(db, ledger.Options{})
	defer l.Close()

	publish := func(tx *ledger.Tx) error {
		spent, err := tx.Get("published/1.4.0")
		if err != nil {
			return err
		}
		if spent != nil {
			return errors.New("already published")
		}
		tx.Put("published/1.4.0", []byte("yes"))
		tx.Append(ledger.Record{Kind: ledger.KindProgram, Action: "publish", Subject: "1.4.0", Verdict: ledger.Pass})
		return nil
	}
	fmt.Println(l.Update(ctx, publish))
	fmt.Println(l.Update(ctx, publish))

	var checkpoint *ledger.Checkpoint
	err = l.View(ctx, func(tx *ledger.Tx) (err error) {
		for record, err := range tx.Records(ledger.Filter{Subject: "1.4.0"}) {
			if err != nil {
				return err
			}
			fmt.Println(record.Seq, record.Action, record.Verdict)
		}
		checkpoint, err = tx.Checkpoint() // Keep checkpoint.Bytes() somewhere else.
		return err
	})
	if err != nil {
		log.Print(err)
		return
	}

	summary, err := l.Check(ctx, ledger.CheckOptions{Checkpoints: []*ledger.Checkpoint{checkpoint}})
	fmt.Println(summary.Records, err)
	// Output:
	// <nil>
	// already published
	// 0 publish pass
	// 1 <nil>
}

package ledger

import (
	"bufio"
	"cmp"
	"context"
	"io"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
)

const (
	exportFamily = "fluxseal-ledger-export/"
	exportFormat = exportFamily + "v1"
)

// An export is JSON Lines: an exportHeader, then exportLines.
type exportHeader struct {
	Format     string `json:"format"`
	Checkpoint string `json:"checkpoint"`
	// Whole says that no filter left records out.
	Whole       bool               `json:"whole"`
	Consistency []consistencyProof `json:"consistency,omitempty"`
}

type consistencyProof struct {
	Size  int64          `json:"size"`
	Proof tlog.TreeProof `json:"proof"`
}

// An exportLine is one of three things: evidence, before the first record that lists it; a record
// with its inclusion proof; or, last of all, the number of records.
type exportLine struct {
	Evidence []byte `json:"evidence,omitzero"`
	// Record is a string, so that its bytes survive whatever reformats JSON.
	Record string           `json:"record,omitzero"`
	Proof  tlog.RecordProof `json:"proof,omitempty"`
	End    *int64           `json:"end,omitzero"`
}

// ExportOptions say what goes into an export.
type ExportOptions struct {
	// Filter selects the records. They are always written oldest first.
	Filter Filter
	// Checkpoints are older ones that the reader holds. The export proves that it extends each.
	Checkpoints []*Checkpoint
	// Cosigner, if set, also signs the export's checkpoint.
	Cosigner keys.Signer
}

// Export writes records, their evidence and their inclusion proofs under a new checkpoint, for
// [CheckExport] to check without the ledger. After an error, what was written is incomplete.
func (l *Ledger) Export(ctx context.Context, w io.Writer, options ExportOptions) (*Summary, error) {
	options.Filter.Newest = false
	e := &exporter{out: bufio.NewWriterSize(w, 64<<10), written: map[predicate.Digest]bool{}}
	err := l.View(ctx, func(tx *Tx) error {
		e.tx = tx
		if err := e.writeHeader(options); err != nil {
			return err
		}
		var failure error
		err := newSearch(tx, options.Filter).run(func(row Row, record *Record) bool {
			failure = e.writeRecord(row, record)
			return failure == nil
		})
		if err = cmp.Or(err, failure); err != nil {
			return err
		}
		return cmp.Or(e.write(exportLine{End: &e.summary.Records}), e.out.Flush())
	})
	if err != nil {
		return nil, err
	}
	return &e.summary, nil
}

type exporter struct {
	tx      *Tx
	out     *bufio.Writer
	written map[predicate.Digest]bool
	summary Summary
}

func (e *exporter) write(line any) error {
	data, err := json.Marshal(line)
	if err == nil {
		_, err = e.out.Write(append(text.EscapeJSON(data), '\n'))
	}
	return err
}

func (e *exporter) writeHeader(options ExportOptions) (err error) {
	header := exportHeader{Format: exportFormat, Whole: options.Filter == Filter{}}
	for _, older := range options.Checkpoints {
		proof, err := e.tx.ProveExtends(older)
		if err != nil {
			return err
		}
		header.Consistency = append(header.Consistency, consistencyProof{older.Size, proof})
	}
	if e.summary.Checkpoint, err = e.tx.Checkpoint(); err != nil {
		return err
	}
	if options.Cosigner != nil {
		if err := e.summary.Checkpoint.Cosign(e.tx.ctx, options.Cosigner); err != nil {
			return err
		}
	}
	header.Checkpoint = string(e.summary.Checkpoint.signed)
	return e.write(header)
}

func (e *exporter) writeRecord(row Row, record *Record) error {
	proof, err := e.tx.ProveRecord(row.Seq)
	if err != nil {
		return err
	}
	if !e.summary.Checkpoint.includes(row.Seq, row.Record, proof) {
		return damaged("record %d does not match its hashes", row.Seq)
	}
	for digest := range record.kept {
		if e.written[digest] {
			continue
		}
		evidence, err := e.tx.Evidence(digest)
		if evidence == nil {
			return cmp.Or(err, damaged("the evidence %s of record %d is missing", digest, row.Seq))
		}
		if err := e.write(exportLine{Evidence: evidence}); err != nil {
			return err
		}
		e.written[digest] = true
		e.summary.Evidence++
	}
	e.summary.Records++
	return e.write(exportLine{Record: string(row.Record), Proof: proof})
}

func (c *Checkpoint) includes(seq int64, record []byte, proof tlog.RecordProof) bool {
	return tlog.CheckRecord(proof, c.Size, c.Root, seq, tlog.RecordHash(record)) == nil
}

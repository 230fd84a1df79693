package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// maxExportLine has room for the largest evidence, in base64, and the largest record, escaped.
const maxExportLine = 2 * MaxValue

// CheckExport checks what [Ledger.Export] wrote, with no ledger at hand: the checkpoint's signature,
// each record's inclusion proof and evidence, and that the log extends the given checkpoints.
// Nothing can show that an export of part of a log holds every record that it should.
func CheckExport(ctx context.Context, export io.Reader, options CheckOptions) (*Summary, error) {
	c := &exportChecker{options: options, evidence: map[predicate.Digest]bool{}, last: -1}
	lines := bufio.NewScanner(transform.NewReader(export, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxExportLine)
	lines.Split(longLines())
	for lines.Scan() {
		c.line++
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := cmp.Or(ctx.Err(), c.read(lines.Bytes())); err != nil {
			return nil, cmp.Or(lines.Err(), err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, reason.Refuse(reason.LimitExceeded, "line %d of the export is past the limit of %d bytes", c.line+1, maxExportLine)
	case err != nil:
		return nil, err
	case !c.ended:
		return nil, c.fault("the file ends too soon")
	}
	return &c.summary, nil
}

// longLines is [bufio.ScanLines], except that it does not search a line again from its start after each read.
func longLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}

type exportChecker struct {
	options CheckOptions
	summary Summary
	whole   bool
	// unproved are the checkpoints for which the export has no consistency proof. The tree, which
	// grows for as long as no record is left out, may reach them.
	unproved []*Checkpoint
	tree     frontier
	// evidence tells, for each digest, whether a record has listed it.
	evidence map[predicate.Digest]bool
	line     int
	last     int64
	ended    bool
}

func (c *exportChecker) fault(format string, args ...any) error {
	return reason.Refuse(ExportInvalid, "line %d of the export: "+format, append([]any{max(c.line, 1)}, args...)...).
		WithHint("get an unchanged copy of what 'fluxseal ledger export' wrote")
}

func (c *exportChecker) read(data []byte) error {
	if c.summary.Checkpoint == nil {
		return c.readHeader(data)
	}
	var line exportLine
	if err := strictjson.Unmarshal(data, &line); err != nil {
		return c.fault("%v", err)
	}
	isEvidence, isRecord, isEnd := line.Evidence != nil, line.Record != "", line.End != nil
	switch {
	case c.ended:
		return c.fault("more follows the end")
	case isRecord && !isEvidence && !isEnd:
		return c.readRecord(line)
	case isEvidence && !isRecord && !isEnd:
		c.evidence[predicate.DigestOf(line.Evidence)] = false
		return nil
	case isEnd && !isEvidence && !isRecord:
		return c.readEnd(*line.End)
	}
	return c.fault("want one of evidence, record and end")
}

func (c *exportChecker) readHeader(data []byte) (err error) {
	var header exportHeader
	if json.Unmarshal(data, &header) == nil && header.Format != exportFormat && strings.HasPrefix(header.Format, exportFamily) {
		return reason.CannotCheck(reason.Unsupported, "this release cannot read an export in the format %.80q", header.Format).WithHint("upgrade fluxseal")
	}
	if strictjson.Unmarshal(data, &header) != nil || header.Format != exportFormat {
		return reason.Refuse(ExportInvalid, "this is not a ledger export: line %d is not the header of one", c.line).WithHint("to check a ledger itself, name it with --ledger")
	}
	present, err := ParseCheckpoint([]byte(header.Checkpoint))
	if err != nil {
		return err
	}
	c.summary.Checkpoint, c.whole = present, header.Whole
	for _, older := range c.options.Checkpoints {
		at := slices.IndexFunc(header.Consistency, func(p consistencyProof) bool { return p.Size == older.Size })
		switch {
		case at >= 0:
			err = present.CheckExtends(older, header.Consistency[at].Proof)
		case older.Size >= present.Size || older.Origin != present.Origin:
			err = present.CheckExtends(older, nil)
		default:
			c.unproved = append(c.unproved, older)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *exportChecker) readRecord(line exportLine) error {
	data := []byte(line.Record)
	var record Record
	switch err := json.Unmarshal(data, &record); {
	case err != nil || record.Version != SchemaVersion:
		return c.fault("the record is malformed")
	case !c.summary.Checkpoint.includes(record.Seq, data, line.Proof):
		return c.fault("record %d is not in the log as it stands here", record.Seq)
	case record.Seq <= c.last:
		return c.fault("record %d is repeated or out of order", record.Seq)
	}
	for digest := range record.kept {
		if _, found := c.evidence[digest]; !found {
			return c.fault("the evidence %s of record %d is missing or changed", digest, record.Seq)
		}
		c.evidence[digest] = true
	}
	c.last = record.Seq
	c.summary.Records++
	if c.options.Visit != nil {
		c.options.Visit(&record)
	}
	if record.Seq != c.tree.size {
		return nil
	}
	c.tree.append(data)
	for _, older := range c.unproved {
		if older.Size == c.tree.size && older.Root != c.tree.root() {
			return older.rewritten()
		}
	}
	return nil
}

func (c *exportChecker) readEnd(records int64) error {
	if c.whole {
		records = c.summary.Checkpoint.Size
	}
	if records != c.summary.Records {
		return c.fault("found %d of %d records", c.summary.Records, records)
	}
	for digest, listed := range c.evidence {
		if !listed {
			return c.fault("no record lists the evidence %s", digest)
		}
	}
	for _, older := range c.unproved {
		if older.Size > c.tree.size {
			return reason.CannotCheck(ProofMissing, "the export has no proof that it extends the checkpoint of size %d", older.Size).
				WithHint("have it made with 'fluxseal ledger export --checkpoint FILE'")
		}
	}
	c.ended, c.summary.Evidence = true, int64(len(c.evidence))
	return nil
}

package ledger

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
)

// A Filter selects the records that meet all of its members that are set.
type Filter struct {
	// Since is the first time that is wanted, and Until the first that no longer is.
	Since, Until time.Time
	Kind         Kind
	// Verdict is a [Verdict], or the decision of an audit record.
	Verdict string
	// Digest is any of a record's digests.
	Digest predicate.Digest
	// Signer is the key, fingerprint, id or owner of any of a record's signers.
	Signer  string
	Subject string
	// Newest gives the last record first.
	Newest bool
}

// Records yields the records that a filter selects, in bounded memory. It does not see those that
// this transaction appended. An error ends the sequence.
func (tx *Tx) Records(filter Filter) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		s := newSearch(tx, filter)
		err := s.run(func(_ Row, record *Record) bool { return yield(record, nil) })
		if err != nil {
			yield(nil, err)
		}
	}
}

// Record returns the record with a given number, or nil if the log does not reach it.
func (tx *Tx) Record(seq int64) (*Record, error) {
	if seq < 0 || seq >= tx.Size() {
		return nil, nil
	}
	rows, err := tx.batch.readRows([]int64{seq})
	if err != nil {
		return nil, err
	}
	return decodeRow(rows[0])
}

type search struct {
	tx     *Tx
	filter Filter
	fields map[string]string
	terms  []term
	period period
	timed  bool
}

func newSearch(tx *Tx, f Filter) *search {
	s := &search{tx: tx, filter: f, fields: map[string]string{}, period: period{math.MinInt64, math.MaxInt64}}
	want := func(field, value string) {
		if value != "" {
			s.fields[field], s.terms = value, append(s.terms, termOf(field, value))
		}
	}
	if !f.Digest.IsZero() {
		want(byDigest, f.Digest.String())
	}
	want(bySubject, f.Subject)
	want(bySigner, f.Signer)
	want(byVerdict, f.Verdict)
	want(byKind, string(f.Kind))
	if !f.Since.IsZero() {
		s.period.first, s.timed = f.Since.UnixMicro(), true
	}
	if !f.Until.IsZero() {
		s.period.last, s.timed = f.Until.UnixMicro(), true
	}
	return s
}

func (s *search) run(found func(Row, *Record) bool) error {
	segments := s.inOrder(span(0, (s.tx.Size()+segmentSize-1)/segmentSize))
	const segmentsPerRead = 64
	for group := range slices.Chunk(segments, segmentsPerRead) {
		if err := s.tx.load(s.indexKeys(group)...); err != nil {
			return err
		}
		for _, segment := range group {
			seqs, err := s.candidates(segment)
			if err != nil {
				return err
			}
			if more, err := s.read(s.inOrder(seqs), found); !more {
				return err
			}
		}
	}
	return nil
}

func (s *search) inOrder(ascending []int64) []int64 {
	if s.filter.Newest {
		slices.Reverse(ascending)
	}
	return ascending
}

// indexKeys returns the keys that are read first for each segment. The first term is the rarest.
func (s *search) indexKeys(segments []int64) (keys []string) {
	for _, segment := range segments {
		if s.timed {
			keys = append(keys, periodKey(segment))
		}
		if len(s.terms) > 0 {
			keys = append(keys, bucketKey(segment, s.terms[0]))
		}
	}
	return keys
}

// candidates returns the records of a segment that may match, in ascending order.
func (s *search) candidates(segment int64) ([]int64, error) {
	from, to := segment*segmentSize, min((segment+1)*segmentSize, s.tx.Size())
	full := to-from == segmentSize
	switch {
	case !s.timed && len(s.terms) == 0:
		return span(from, to), nil
	case !full:
		return s.scanTerms(from, to)
	case s.timed:
		data, err := s.tx.get(periodKey(segment))
		if len(data) != 16 {
			return nil, cmp.Or(err, damaged("the index of records %d to %d is malformed", from, to-1))
		}
		covered := period{readInt64(data), readInt64(data[8:])}
		if !covered.overlaps(s.period) {
			return nil, nil
		}
		if len(s.terms) == 0 || covered.first < s.period.first || covered.last > s.period.last {
			return s.scanTerms(from, to)
		}
	}
	var common []int64
	for i, t := range s.terms {
		bucket, err := s.tx.get(bucketKey(segment, t))
		offsets, ok := lookUp(bucket, t)
		if !ok {
			return nil, cmp.Or(err, damaged("the index of records %d to %d is malformed", from, to-1))
		}
		if i > 0 {
			offsets = slices.DeleteFunc(offsets, func(offset int64) bool {
				_, shared := slices.BinarySearch(common, offset)
				return !shared
			})
		}
		if common = offsets; len(common) == 0 {
			break
		}
	}
	for i := range common {
		common[i] += from
	}
	return common, nil
}

func (s *search) scanTerms(from, to int64) (seqs []int64, err error) {
	rows, err := s.tx.batch.readTerms(from, to)
	if err != nil {
		return nil, err
	}
	var buffer [16]term
	for _, row := range rows {
		at, terms, err := decodeTerms(row, buffer[:0])
		if err != nil {
			return nil, err
		}
		lacks := func(t term) bool { return !slices.Contains(terms, t) }
		if at.overlaps(s.period) && !slices.ContainsFunc(s.terms, lacks) {
			seqs = append(seqs, row.Seq)
		}
	}
	return seqs, nil
}

// read passes on the records among seqs that match, and reports whether to go on.
func (s *search) read(seqs []int64, found func(Row, *Record) bool) (more bool, err error) {
	for limit := firstPage; len(seqs) > 0; {
		page := seqs[:min(limit, len(seqs))]
		rows, err := s.tx.batch.readRows(s.inOrder(page))
		if err = cmp.Or(err, s.tx.ctx.Err()); err != nil {
			return false, err
		}
		if s.filter.Newest {
			slices.Reverse(rows)
		}
		size := 0
		for _, row := range rows {
			size += len(row.Record)
			record, err := decodeRow(row)
			if err != nil || s.matches(record) && !found(row, record) {
				return false, err
			}
		}
		seqs, limit = seqs[len(page):], nextPage(limit, size)
	}
	return true, nil
}

func (s *search) matches(r *Record) bool {
	if r.Time.Before(s.filter.Since) || !s.filter.Until.IsZero() && !r.Time.Before(s.filter.Until) {
		return false
	}
	for wantField, wantValue := range s.fields {
		met := false
		r.eachField(func(field, value string) { met = met || field == wantField && value == wantValue })
		if !met {
			return false
		}
	}
	return true
}

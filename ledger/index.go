package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// The log is indexed a segment at a time, by the update that fills it. An append therefore touches
// no index, and a search costs one read for each full segment and a look at the terms of the last.
//
// A row's terms are its time in microseconds, then each of its terms, in eight bytes each. A
// segment's index is its earliest and latest time, and buckets that list, for each term that falls
// in them, the term, a two-byte count and as many two-byte offsets. All numbers are big-endian.
const (
	segmentSize = 4096
	buckets     = 64
)

// A term is a short hash of something that a record is found by. Terms may collide, so a search
// always checks the record itself.
type term uint64

func termOf(field, value string) term {
	// Invalid UTF-8 does not survive JSON, and a term must be the same before and after.
	sum := sha256.Sum256([]byte(field + "\x00" + strings.Map(func(r rune) rune { return r }, value)))
	return term(binary.BigEndian.Uint64(sum[:]))
}

func bucketKey(segment int64, t term) string {
	return fmt.Sprintf("%s%08x/%02x", indexPrefix, segment, uint64(t%buckets))
}

func periodKey(segment int64) string { return fmt.Sprintf("%s%08x/period", indexPrefix, segment) }

// A period runs from one time to another in microseconds, both included.
type period struct{ first, last int64 }

func (p period) overlaps(q period) bool { return p.first <= q.last && q.first <= p.last }

func readInt64(data []byte) int64 { return int64(binary.BigEndian.Uint64(data)) }

func (r *Record) encodeTerms() []byte {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, 64), uint64(r.Time.UnixMicro()))
	r.eachField(func(field, value string) {
		data = binary.BigEndian.AppendUint64(data, uint64(termOf(field, value)))
	})
	return data
}

// decodeTerms returns the time of a row, and appends its terms to terms.
func decodeTerms(row Row, terms []term) (period, []term, error) {
	if len(row.Terms) < 8 || len(row.Terms)%8 != 0 {
		return period{}, nil, damaged("the search terms of record %d are malformed", row.Seq)
	}
	for word := range slices.Chunk(row.Terms[8:], 8) {
		terms = append(terms, term(readInt64(word)))
	}
	at := readInt64(row.Terms)
	return period{at, at}, terms, nil
}

func (b *batch) indexSegment(segment int64) error {
	rows, err := b.readTerms(segment*segmentSize, (segment+1)*segmentSize)
	if err != nil {
		return err
	}
	index, err := buildIndex(segment, rows)
	maps.Copy(b.writes, index)
	return err
}

// buildIndex returns the entries that index the rows of one segment.
func buildIndex(segment int64, rows []Row) (map[string][]byte, error) {
	whole := period{math.MaxInt64, math.MinInt64}
	offsets := make(map[term][]uint16, len(rows))
	var buffer [16]term
	for i, row := range rows {
		at, terms, err := decodeTerms(row, buffer[:0])
		if err != nil {
			return nil, err
		}
		whole = period{min(whole.first, at.first), max(whole.last, at.last)}
		slices.Sort(terms)
		for _, t := range slices.Compact(terms) {
			offsets[t] = append(offsets[t], uint16(i))
		}
	}
	var lists [buckets][]byte
	for _, t := range slices.Sorted(maps.Keys(offsets)) {
		list := binary.BigEndian.AppendUint64(lists[t%buckets], uint64(t))
		list = binary.BigEndian.AppendUint16(list, uint16(len(offsets[t])))
		for _, offset := range offsets[t] {
			list = binary.BigEndian.AppendUint16(list, offset)
		}
		lists[t%buckets] = list
	}
	index := map[string][]byte{
		periodKey(segment): binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(whole.first)), uint64(whole.last)),
	}
	for bucket, list := range lists {
		index[bucketKey(segment, term(bucket))] = present(list)
	}
	return index, nil
}

// lookUp returns the offsets that a bucket lists for a term. It reports false for a bucket that is
// absent or malformed.
func lookUp(bucket []byte, t term) (offsets []int64, ok bool) {
	const header = 8 + 2
	for len(bucket) >= header {
		end := header + 2*int(binary.BigEndian.Uint16(bucket[8:]))
		if end > len(bucket) {
			return nil, false
		}
		if term(readInt64(bucket)) == t {
			for pair := range slices.Chunk(bucket[header:end], 2) {
				offset := int64(binary.BigEndian.Uint16(pair))
				if offset >= segmentSize || len(offsets) > 0 && offset <= offsets[len(offsets)-1] {
					return nil, false
				}
				offsets = append(offsets, offset)
			}
			return offsets, true
		}
		bucket = bucket[end:]
	}
	return nil, bucket != nil && len(bucket) == 0
}

package program

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A ReportSnapshot is one consistent read of a program's state and all its occurrences.
type ReportSnapshot struct {
	TenantID      string
	ProgramDigest predicate.Digest
	State         *RuntimeState
	// Occurrences are sorted by node id, then occurrence id.
	Occurrences []Occurrence
	// Marker is a digest of all the rest.
	Marker predicate.Digest
}

// NewReportSnapshot sorts the occurrences in place, and marks them together with the state.
func NewReportSnapshot(state *RuntimeState, occurrences []Occurrence) (*ReportSnapshot, error) {
	slices.SortFunc(occurrences, func(a, b Occurrence) int { return compareOccurrences(&a, &b) })
	s := &ReportSnapshot{TenantID: state.TenantID, ProgramDigest: state.ProgramDigest, State: state, Occurrences: occurrences}
	var err error
	if s.Marker, err = s.mark(); err != nil {
		return nil, err
	}
	return s, nil
}

func compareOccurrences(a, b *Occurrence) int {
	return cmp.Or(strings.Compare(a.NodeID, b.NodeID), strings.Compare(a.ID, b.ID))
}

// mark computes the marker, and refuses a snapshot of the wrong shape.
func (s *ReportSnapshot) mark() (predicate.Digest, error) {
	var faults snapshotFaults
	marker, err := digestInto(domainHash(SnapshotFormat+":MARKER"), func(c *codec) { s.shape(c, false, &faults) })
	return marker, faults.first(err)
}

// MarshalJSON writes the closed form.
func (s *ReportSnapshot) MarshalJSON() ([]byte, error) {
	var faults snapshotFaults
	data, err := encode(func(c *codec) { s.shape(c, true, &faults) })
	return data, faults.first(err)
}

// UnmarshalJSON reads the closed form. [SignReport] checks what it says.
func (s *ReportSnapshot) UnmarshalJSON(data []byte) error {
	var faults snapshotFaults
	*s = ReportSnapshot{State: new(RuntimeState)}
	return faults.first(unmarshal(data, func(c *codec) { s.shape(c, true, &faults) }))
}

// snapshotFaults are those in the parts of a snapshot that have their own codes.
type snapshotFaults struct{ state, occurrences error }

func (f *snapshotFaults) first(whole error) error {
	return cmp.Or(
		malformed(SnapshotInvalid, "report snapshot", whole),
		malformed(RuntimeStateInvalid, "report snapshot", f.state),
		malformed(OccurrenceInvalid, "report snapshot", f.occurrences),
	)
}

// malformed gives a fault, if there is one, its code.
func malformed(code reason.Code, what string, fault error) error {
	if fault == nil {
		return nil
	}
	return reason.Refuse(code, "invalid %s: %v", what, fault)
}

func (s *ReportSnapshot) shape(c *codec, marked bool, faults *snapshotFaults) {
	c.begin()
	c.at("@version").constant(SnapshotFormat)
	c.at("occurrences").apart(&faults.occurrences, s.occurrenceList)
	c.at("program_digest").digest(&s.ProgramDigest)
	c.at("runtime_state").apart(&faults.state, s.State.shape)
	if marked {
		c.at("snapshot_marker").digest(&s.Marker)
	}
	c.at("tenant_id").id(&s.TenantID)
	c.end()
}

func (s *ReportSnapshot) occurrenceList(c *codec) {
	list(c, &s.Occurrences, 0, MaxOccurrences, (*Occurrence).shape)
}

func (s *ReportSnapshot) checkMarker() error {
	marker, err := s.mark()
	if err == nil && marker != s.Marker {
		return reason.Refuse(SnapshotMarkerInvalid, "the report snapshot was changed after it was marked")
	}
	return err
}

// checkOccurrences applies the rules on the list that need no program.
func (s *ReportSnapshot) checkOccurrences() error {
	ids := make([]string, len(s.Occurrences))
	for _, idOf := range []func(*Occurrence) string{
		func(o *Occurrence) string { return o.ID },
		func(o *Occurrence) string { return o.AdmissionID },
	} {
		for i := range s.Occurrences {
			ids[i] = idOf(&s.Occurrences[i])
		}
		if id, ok := repeated(ids); ok {
			return reason.Refuse(OccurrenceDuplicated, "the report snapshot lists %s twice", id)
		}
	}
	sorted := true
	for i := range s.Occurrences {
		o := &s.Occurrences[i]
		if o.UpdatedAt < o.CreatedAt {
			return reason.Refuse(OccurrenceTimeInvalid, "the occurrence %s was updated before it was created", o.ID)
		}
		if err := ascending("charges", o.Charges, chargeID); err != nil {
			return malformed(OccurrenceChargeInvalid, "occurrence "+o.ID, err)
		}
		sorted = sorted && (i == 0 || compareOccurrences(&s.Occurrences[i-1], o) < 0)
	}
	if !sorted {
		return reason.Refuse(SnapshotOrderInvalid, "the occurrences are not sorted by node and id")
	}
	if s.TenantID != s.State.TenantID || s.ProgramDigest != s.State.ProgramDigest {
		return reason.Refuse(SnapshotBindingInvalid, "the report snapshot holds the state of another program")
	}
	return nil
}

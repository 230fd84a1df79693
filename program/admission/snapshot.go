package admission

import (
	"fmt"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// SnapshotFormat is the @version of a snapshot's body.
	SnapshotFormat = "EP-GATE-ADMISSION-SNAPSHOT-v2"

	bindingFormat = "EP-BOUNDED-EXECUTION-PROGRAM-ADMISSION-BINDING-v1"
)

// A Form is an admission as a caller presents it: a [*Body], which the store seals, or a
// [*Snapshot], which is sealed already and so must bring its own [Binding].
type Form interface {
	// open returns the normalised body, and the snapshot if there is one.
	open() (*Body, *Snapshot, error)
}

// A Snapshot is a valid, normalised [Body] and its digest. It never changes.
type Snapshot struct {
	body      *Body
	canonical []byte
	digest    predicate.Digest
}

// Seal checks and normalises a copy of the body.
func (b *Body) Seal() (*Snapshot, error) {
	normal, _, err := b.open()
	if err != nil {
		return nil, err
	}
	return sealNormal(normal), nil
}

func (b *Body) open() (*Body, *Snapshot, error) {
	if b == nil {
		return nil, nil, missingForm()
	}
	normal := b.clone()
	return normal, nil, normal.normalize()
}

func (s *Snapshot) open() (*Body, *Snapshot, error) {
	if s == nil || s.body == nil {
		return nil, nil, missingForm()
	}
	return s.body, s, nil
}

func openForm(form Form) (*Body, *Snapshot, error) {
	if form == nil {
		return nil, nil, missingForm()
	}
	return form.open()
}

func missingForm() error { return reason.Refuse(InvalidSnapshot, "no admission snapshot was given") }

func sealNormal(b *Body) *Snapshot {
	canonical := marshal(b)
	return &Snapshot{b, canonical, snapshotDigest(canonical)}
}

func snapshotDigest(canonical []byte) predicate.Digest {
	return program.DomainDigestOfCanonical(SnapshotFormat+":DIGEST", canonical)
}

// Body returns a copy of the body.
func (s *Snapshot) Body() *Body { return s.body.clone() }

// Digest identifies the snapshot.
func (s *Snapshot) Digest() predicate.Digest { return s.digest }

// MarshalJSON writes the sealed form, which [ParseForm] reads.
func (s *Snapshot) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"body":%s,"snapshot_digest":"%s"}`, s.canonical, s.digest), nil
}

// A Binding ties a snapshot to one occurrence, so that it can serve no other.
type Binding struct {
	// ExpiresAt is the snapshot's.
	ExpiresAt     program.Time     `json:"expires_at"`
	NodeID        string           `json:"node_id"`
	OccurrenceID  string           `json:"occurrence_id"`
	ProgramDigest predicate.Digest `json:"program_digest"`
	TenantID      string           `json:"tenant_id"`
}

// Resource returns the resource that a snapshot carries to be bound.
func (b Binding) Resource() (Resource, error) {
	var f faults
	f.id("tenant_id", b.TenantID)
	f.id("node_id", b.NodeID)
	f.id("occurrence_id", b.OccurrenceID)
	f.time("expires_at", b.ExpiresAt)
	if f.first != nil {
		return Resource{}, f.first
	}
	identity := hashOf(bindingFormat+":IDENTITY", []string{b.TenantID, b.ProgramDigest.String(), b.NodeID, b.OccurrenceID}).String()
	versioned := struct {
		Format string `json:"@version"`
		Binding
	}{bindingFormat, b}
	return Resource{
		Kind: KindProgram, ID: "execution-program:" + identity, ReservationID: "execution-program-reservation:" + identity,
		Digest: hashOf(bindingFormat+":DIGEST", &versioned), ExpiresAt: b.ExpiresAt,
	}, nil
}

// sealBound seals a form for an occurrence, adding the binding to a body that has none.
func sealBound(form Form, link Link) (snapshot *Snapshot, bound bool, err error) {
	body, snapshot, err := openForm(form)
	if err != nil {
		return nil, false, err
	}
	binding, err := Binding{body.ExpiresAt, link.NodeID, link.OccurrenceID, link.ProgramDigest, body.TenantID}.Resource()
	if err != nil {
		return nil, false, err
	}
	isBinding := func(r Resource) bool { return r.Kind == KindProgram }
	if snapshot == nil {
		if !slices.ContainsFunc(body.Resources, isBinding) {
			var f faults
			body.Resources = append(body.Resources, binding)
			if body.normalizeResources(&f); f.first != nil {
				return nil, false, f.first
			}
		}
		snapshot = sealNormal(body)
	}
	another := func(r Resource) bool { return isBinding(r) && r != binding }
	return snapshot, slices.Contains(body.Resources, binding) && !slices.ContainsFunc(body.Resources, another), nil
}

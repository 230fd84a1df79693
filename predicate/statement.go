package predicate

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	intoto "github.com/in-toto/attestation/go/v1"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// Type is the predicate type of a FLUX attestation.
	Type = "https://agenticstiger.github.io/flux/attestation/v1"
	// ArchiveSuffix follows a bundle's name in the name of its archive.
	ArchiveSuffix = ".flux.tgz"
)

// A Statement is an in-toto Statement (https://in-toto.io/Statement/v1) about one archive.
type Statement struct {
	// Name is the bundle's name. The subject is called Name + [ArchiveSuffix].
	Name string
	// Archive is the digest of the compressed archive.
	Archive   Digest
	Predicate Predicate
}

// A Predicate repeats a manifest's claims, with the number of files in place of their list.
type Predicate struct {
	FileCount    Count       `json:"fileCount"`
	FluxVersions []string    `json:"fluxVersions"`
	MerkleRoot   Digest      `json:"merkleRoot"`
	Profile      Profile     `json:"profile"`
	SchemaID     string      `json:"schemaId"`
	Scorecards   []Scorecard `json:"scorecards,omitempty"`
	Seam         []Seam      `json:"seam,omitempty"`
	Validator    Validator   `json:"validator"`
}

// Predicate returns the claims that a Statement makes for this manifest.
func (m *Manifest) Predicate() Predicate {
	return Predicate{
		FileCount:    Count(len(m.Files)),
		FluxVersions: m.FluxVersions,
		MerkleRoot:   m.MerkleRoot,
		Profile:      m.Attestation.Profile,
		SchemaID:     m.SchemaID,
		Scorecards:   m.Attestation.Scorecards,
		Seam:         m.Attestation.Seam,
		Validator:    m.Attestation.Validator,
	}
}

// Difference names the first member, such as "validator/documents", in which two predicates differ
// as JSON values. It returns "" when they claim the same.
func (p Predicate) Difference(other Predicate) string {
	member, err := difference(p, other)
	if err != nil {
		return "the predicate"
	}
	return member
}

// envelope is the outer layer of any in-toto Statement.
type envelope[P any] struct {
	Type          string    `json:"_type"`
	Predicate     P         `json:"predicate"`
	PredicateType string    `json:"predicateType"`
	Subject       []subject `json:"subject"`
}

type subject struct {
	Digest map[string]string `json:"digest"`
	Name   string            `json:"name"`
}

// Bytes returns the Statement as it is written beside an archive, and signed.
func (s *Statement) Bytes() ([]byte, error) {
	return encode(envelope[Predicate]{
		Type:          intoto.StatementTypeUri,
		Predicate:     s.Predicate,
		PredicateType: Type,
		Subject:       []subject{{map[string]string{"sha256": s.Archive.Hex()}, s.Name + ArchiveSuffix}},
	})
}

// Check reports whether the Statement says exactly what actual, derived from an archive, does.
func (s *Statement) Check(actual *Statement) error {
	if s.Archive != actual.Archive {
		return reason.Refuse(SubjectMismatch, "the Statement is about the archive %s, not %s", s.Archive, actual.Archive)
	}
	if s.Name != actual.Name {
		return reason.Refuse(SubjectMismatch, "the Statement calls the bundle %q, but the archive holds %q", s.Name, actual.Name)
	}
	if member := s.Predicate.Difference(actual.Predicate); member != "" {
		return reason.Refuse(StatementMismatch, "the Statement's %s is not what the archive holds", member)
	}
	return nil
}

// ParseStatement reads a FLUX Statement. It also unwraps the one that "cosign attest-blob
// --predicate" nests inside another, if both are about the same archive.
func ParseStatement(data []byte) (*Statement, error) {
	layer, archive, err := parseLayer(data)
	if err != nil {
		return nil, err
	}
	if isStatement(layer.Predicate) {
		outer := archive
		if layer, archive, err = parseLayer(layer.Predicate); err != nil {
			return nil, err
		}
		if archive != outer {
			return nil, reason.Refuse(SubjectMismatch, "the Statement is about %s, but the one inside it is about %s", outer, archive)
		}
	}
	name, ok := strings.CutSuffix(layer.Subject[0].Name, ArchiveSuffix)
	if !ok {
		return nil, reason.Refuse(SubjectMismatch, "the Statement is about %q, which is not a %s archive", name, ArchiveSuffix)
	}
	s := &Statement{Name: name, Archive: archive}
	if err := decode(layer.Predicate, &s.Predicate); err != nil {
		return nil, reason.Refuse(StatementInvalid, "the Statement's predicate: %w", err)
	}
	return s, nil
}

// parseLayer reads one Statement of the FLUX type, and returns it with its only subject's digest.
func parseLayer(data []byte) (layer envelope[jsontext.Value], archive Digest, err error) {
	if err = checkLengths(data); err == nil {
		err = json.Unmarshal(data, &layer)
	}
	if err == nil {
		err = layer.validate()
	}
	if err != nil {
		return layer, archive, reason.Refuse(StatementInvalid, "not an in-toto Statement: %w", err)
	}
	if layer.PredicateType != Type {
		return layer, archive, reason.Refuse(PredicateTypeMismatch, "the Statement's predicate type is %q, not %q", layer.PredicateType, Type)
	}
	// Only now is the shape known to be ours, and closed: a claim that we skipped would pass unchecked.
	if err := strictjson.Unmarshal(data, &layer); err != nil {
		return layer, archive, reason.Refuse(StatementInvalid, "the Statement: %w", err)
	}
	archive, err = ParseDigest(digestPrefix + layer.Subject[0].Digest["sha256"])
	if err != nil || len(layer.Subject) != 1 || len(layer.Subject[0].Digest) != 1 {
		return layer, archive, reason.Refuse(SubjectMismatch, "the Statement must have one subject, with one SHA-256 digest")
	}
	return layer, archive, nil
}

// validate applies in-toto's own rules, which admit the v0.1 type that cosign writes.
func (e *envelope[P]) validate() error {
	statement := intoto.Statement{Type: e.Type, PredicateType: e.PredicateType, Predicate: &structpb.Struct{}}
	for _, s := range e.Subject {
		statement.Subject = append(statement.Subject, &intoto.ResourceDescriptor{Name: s.Name, Digest: s.Digest})
	}
	return statement.Validate()
}

func isStatement(value jsontext.Value) bool {
	var layer struct {
		Type string `json:"_type"`
	}
	return json.Unmarshal(value, &layer) == nil && layer.Type != ""
}

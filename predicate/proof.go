package predicate

import (
	"golang.org/x/mod/sumdb/tlog"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// ProofMediaType names the format of a [Proof].
const ProofMediaType = "application/vnd.fluxseal.proof.v1+json"

// maxProofSignatures is the most signature files that a proof may hold.
const maxProofSignatures = 4096

// A Proof shows that one file belongs to a bundle, and names none of the others.
type Proof struct {
	// Index is the file's position among the bundle's files.
	Index     Count  `json:"index"`
	MediaType string `json:"mediaType"`
	// Path is the file's path inside the bundle.
	Path string `json:"path"`
	// Siblings is the audit path of RFC 6962 §2.1.1.
	Siblings []Digest `json:"siblings"`
	// Signatures are whole signature files that hold the bundle's Statement, which gives the root.
	Signatures [][]byte `json:"signatures"`
}

// Prove returns the proof, as yet without signatures, for the file at path.
func (m *Manifest) Prove(path string) (*Proof, error) {
	index, found := m.Files.Find(path)
	if !found {
		return nil, reason.Refuse(ProofMismatch, "the bundle has no file %q", path).
			WithHint("give the path inside the bundle, as 'fluxseal inspect' lists it")
	}
	return &Proof{Index: Count(index), MediaType: ProofMediaType, Path: path, Siblings: m.Files.siblings(index)}, nil
}

// ParseProof reads a proof file.
func ParseProof(data []byte) (*Proof, error) {
	var p Proof
	data, err := text.Decode(data)
	if err == nil {
		err = strictjson.CheckLengths(data, maxProofSignatures)
	}
	if err == nil {
		err = strictjson.Unmarshal(data, &p)
	}
	if err != nil {
		return nil, reason.Refuse(ProofInvalid, "not a proof: %w", err).WithHint("name the file that 'fluxseal prove' wrote first, and then the file that it is for")
	}
	if p.MediaType != ProofMediaType {
		return nil, reason.Refuse(ProofInvalid, "not a proof: its mediaType is %q, not %q", p.MediaType, ProofMediaType)
	}
	return &p, nil
}

// Bytes returns the proof file.
func (p *Proof) Bytes() ([]byte, error) { return encode(p) }

// Check reports whether contents with the given digest are at p.Path in the bundle that the
// Statement describes. It is for the caller to know who signed that Statement.
func (p *Proof) Check(contents Digest, s *Statement) error {
	path := make(tlog.RecordProof, len(p.Siblings))
	for i, sibling := range p.Siblings {
		path[i] = tlog.Hash(sibling)
	}
	size, root, leaf := int64(s.Predicate.FileCount), s.Predicate.MerkleRoot, File{p.Path, contents}.leaf()
	if tlog.CheckRecord(path, size, tlog.Hash(root), int64(p.Index), tlog.Hash(leaf)) != nil {
		return reason.Refuse(ProofMismatch, "the file is not %q of the bundle with Merkle root %s", p.Path, root).
			WithHint("the file has changed, line endings included, or the proof is for another file or bundle")
	}
	return nil
}

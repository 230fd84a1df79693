package predicate

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/reason"
)

// ManifestName is the manifest's path inside a bundle.
const ManifestName = "flux-manifest.json"

// generator names the recipe that a manifest's bytes follow, not the program that wrote them.
const generator = "flux bundle 0.5.0"

// A Manifest lists a bundle's files and says what validating them established.
type Manifest struct {
	Attestation Attestation `json:"attestation"`
	Files       Files       `json:"files"`
	// FluxVersions are the distinct versions that the documents declare, sorted as text.
	FluxVersions []string `json:"fluxVersions"`
	// Generator is optional, and is the one member that cannot be checked.
	Generator       *string `json:"generator,omitzero"`
	ManifestVersion Count   `json:"manifestVersion"`
	MerkleRoot      Digest  `json:"merkleRoot"`
	// SchemaID names the FLUX schema that the documents satisfy.
	SchemaID string `json:"schemaId"`
}

// NewManifest returns the manifest of the given files, which must be sorted by path.
func NewManifest(files Files, schemaID string, fluxVersions []string, attestation Attestation) *Manifest {
	return &Manifest{
		Attestation:     attestation,
		Files:           files,
		FluxVersions:    fluxVersions,
		Generator:       new(generator),
		ManifestVersion: 1,
		MerkleRoot:      files.MerkleRoot(),
		SchemaID:        schemaID,
	}
}

// ParseManifest reads a manifest and checks that its Merkle root is that of the files it lists.
func ParseManifest(data []byte) (*Manifest, error) {
	var m Manifest
	switch err := decode(data, &m); {
	case err != nil:
		return nil, reason.Refuse(ManifestInvalid, "%s: %w", ManifestName, err)
	case m.ManifestVersion != 1:
		return nil, reason.Refuse(ManifestInvalid, "%s: manifestVersion is %d, not 1", ManifestName, m.ManifestVersion)
	case len(m.Files) == 0:
		return nil, reason.Refuse(ManifestInvalid, "%s lists no file", ManifestName)
	}
	if root := m.Files.MerkleRoot(); root != m.MerkleRoot {
		return nil, reason.Refuse(MerkleRootMismatch, "the manifest claims the Merkle root %s, but its files give %s", m.MerkleRoot, root)
	}
	return &m, nil
}

// Bytes returns the manifest as it is packed. Never write again a manifest that may have been signed.
func (m *Manifest) Bytes() ([]byte, error) { return encode(m) }

// A File is one entry of a manifest.
type File struct {
	// Path is relative to the bundle, with "/" between its elements.
	Path   string
	Digest Digest
}

// Files are sorted by path in code-point order. In JSON they are an object from path to digest.
type Files []File

// Find returns the position of the file with the given path.
func (files Files) Find(path string) (index int, found bool) {
	return slices.BinarySearchFunc(files, path, func(f File, path string) int { return strings.Compare(f.Path, path) })
}

// MarshalJSONTo implements [json.MarshalerTo].
func (files Files) MarshalJSONTo(enc *jsontext.Encoder) error {
	if err := enc.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, f := range files {
		if err := enc.WriteToken(jsontext.String(f.Path)); err != nil {
			return err
		}
		quoted, _ := f.Digest.AppendText(append(enc.AvailableBuffer(), '"'))
		if err := enc.WriteValue(append(quoted, '"')); err != nil {
			return err
		}
	}
	return enc.WriteToken(jsontext.EndObject)
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (files *Files) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if start, err := dec.ReadToken(); err != nil || start.Kind() != '{' {
		return cmp.Or(err, errors.New("want an object from path to digest"))
	}
	for *files = nil; dec.PeekKind() != '}'; {
		name, err := dec.ReadToken()
		if err != nil {
			return err
		}
		*files = append(*files, File{Path: name.String()})
		if err := json.UnmarshalDecode(dec, &(*files)[len(*files)-1].Digest); err != nil {
			return err
		}
	}
	slices.SortFunc(*files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	_, err := dec.ReadToken()
	return err
}

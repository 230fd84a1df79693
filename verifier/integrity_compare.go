package verifier

import (
	"bytes"

	"github.com/fluxseal/fluxseal/reason"
)

// ContentsDiffer is two bundles that were compared and do not hold the same files.
const ContentsDiffer reason.Code = "contents_differ"

// Sameness says how far two archives are alike, and so which signatures hold for both.
type Sameness string

// The degrees of sameness, from most to least.
const (
	// SameBytes is one archive twice. Every signature holds for both.
	SameBytes Sameness = "same_bytes"
	// Recompressed is one tar stream in two gzip layers. A signature on the manifest holds for both.
	Recompressed Sameness = "recompressed"
	// Repacked is one manifest in two tar streams. A signature on the manifest holds for both.
	Repacked Sameness = "repacked"
	// SameFiles is one Merkle root under two manifests, as when their schema versions differ.
	SameFiles Sameness = "same_files"
	// Different is two sets of files.
	Different Sameness = "different"
)

// Sameness compares two bundles.
func (b *Bundle) Sameness(other *Bundle) Sameness {
	switch {
	case b.ArchiveDigest == other.ArchiveDigest:
		return SameBytes
	case b.Manifest.MerkleRoot != other.Manifest.MerkleRoot:
		return Different
	case !bytes.Equal(b.ManifestBytes, other.ManifestBytes):
		return SameFiles
	case b.Canonical && other.Canonical && b.Name == other.Name:
		return Recompressed
	default:
		return Repacked
	}
}

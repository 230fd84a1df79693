package agt

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxEvidenceBytes is the most that evidence may measure in its [Canonical] form.
const MaxEvidenceBytes = 4096

// Evidence points at a proof of a verdict.
type Evidence struct {
	// Artefact is "sha256:" and the lower-case hex digest of the proof, or the proof's URI.
	Artefact string `json:"artefact,omitzero"`
	// VerificationPointers names URIs that help to check the proof, such as issuer_pubkey.
	VerificationPointers map[string]string `json:"verification_pointers,omitzero"`
	// Extra holds all other members, so that evidence survives a round trip whole.
	Extra map[string]jsontext.Value `json:",embed"`
}

// parseEvidence reads evidence that is already in canonical form.
func parseEvidence(canonical jsontext.Value) (*Evidence, error) {
	if len(canonical) > MaxEvidenceBytes {
		return nil, invalidOutput("the evidence is %d bytes, and the limit is %d", len(canonical), MaxEvidenceBytes).
			WithHint("store the proof elsewhere, and give its digest or URI as the artefact")
	}
	var given struct {
		Artefact *string                   `json:"artefact"`
		Pointers map[string]string         `json:"verification_pointers"`
		Extra    map[string]jsontext.Value `json:",embed"`
	}
	if json.Unmarshal(canonical, &given) != nil {
		return nil, invalidOutput("evidence must be an object, its artefact a string and its verification_pointers an object of strings")
	}
	evidence := &Evidence{VerificationPointers: given.Pointers, Extra: given.Extra}
	if given.Artefact != nil {
		if evidence.Artefact = *given.Artefact; !isArtefact(evidence.Artefact) {
			return nil, invalidOutput(`the artefact is neither "sha256:" with lower-case hex digits nor a URI`)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given.Pointers)) {
		if !isURI(given.Pointers[name]) {
			return nil, invalidOutput("the verification pointer %.80q is not a URI", name)
		}
	}
	return evidence, nil
}

func isArtefact(s string) bool {
	// A mistyped digest would pass as a URI whose scheme is sha256.
	if scheme, digits, _ := strings.Cut(s, ":"); strings.EqualFold(scheme, "sha256") {
		return scheme == "sha256" && digits != "" && strings.Trim(digits, "0123456789abcdef") == ""
	}
	return isURI(s)
}

const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// isURI reports whether s is a URI by RFC 3986. net/url checks the structure, but lets any character
// into a path or query.
func isURI(s string) bool {
	parsed, err := url.Parse(s)
	if err != nil || parsed.Scheme == "" {
		return false
	}
	if strings.HasPrefix(parsed.Host, "[") {
		s = strings.Replace(strings.Replace(s, "[", "", 1), "]", "", 1)
	}
	_, err = url.PathUnescape(s)
	return err == nil && strings.Trim(strings.Replace(s, "#", "", 1), alphanumerics+"-._~:/?@!$&'()*+,;=%") == ""
}

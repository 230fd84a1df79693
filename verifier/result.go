package verifier

import (
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

// A SignatureFile holds one or more signatures, in any format that package keys reads.
type SignatureFile struct {
	// Name is used in results and messages.
	Name string
	Data []byte

	// unread is why a file that was found beside an archive has no Data.
	unread error
	// guessed marks such a file whose name does not say that it is a signature.
	guessed bool
}

// A Tally says what became of the signatures. It is filled in for a refusal too.
type Tally struct {
	// Signatures has one entry for each that was looked at, in the order given.
	Signatures []Signature `json:"signatures"`
	// Owners are those whose signatures counted, sorted.
	Owners []string          `json:"owners,omitempty"`
	Policy *ledger.PolicyRef `json:"policy,omitzero"`
	// Record is the number of the ledger's record of the verdict, if one was made.
	Record *int64 `json:"record,omitzero"`
}

// Coverage says what a signature is over.
type Coverage string

// The things that can be signed.
const (
	CoversStatement Coverage = "statement"
	CoversManifest  Coverage = "manifest"
	CoversArchive   Coverage = "archive"
	CoversBlob      Coverage = "blob"
)

// A Signature is the judgement on one signature. Who signed is given only if that was proven.
type Signature struct {
	File    string      `json:"file"`
	Format  keys.Format `json:"format,omitzero"`
	Counted bool        `json:"counted"`
	// Reason and Message say why it did not count.
	Reason  reason.Code `json:"reason,omitzero"`
	Message string      `json:"message,omitzero"`

	// KeyID and Owner are those of the policy's entry.
	KeyID       string         `json:"key_id,omitzero"`
	Owner       string         `json:"owner,omitzero"`
	Key         keys.PublicKey `json:"-"`
	Fingerprint string         `json:"fingerprint,omitzero"`
	Identity    *keys.Identity `json:"identity,omitzero"`
	// Principals are those of an SSH certificate that the policy allows its authority.
	Principals []string `json:"principals,omitempty"`

	Covers        Coverage `json:"covers,omitzero"`
	PredicateType string   `json:"predicate_type,omitzero"`
	// SignedAt is the earliest time at which an authority of the trusted root saw the signature.
	SignedAt time.Time `json:"signed_at,omitzero"`
	// Retired is set if the signer is past its window, and says what shows that it signed within it.
	Retired string `json:"retired,omitzero"`
}

package ledger

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxRecord is the most bytes that a record's JSON may have.
const MaxRecord = 16 << 20

// A Kind says what a record is about.
type Kind string

const (
	// KindVerify is a check of signatures against a policy or key. Only its pass is an acceptance.
	KindVerify Kind = "verify"
	// KindIntegrity is a check that an archive agrees with itself, whoever made it.
	KindIntegrity Kind = "integrity"
	// KindSign is a signing.
	KindSign Kind = "sign"
	// KindGate is a decision on a call to a model.
	KindGate Kind = "gate"
	// KindProgram is a transition of an execution program.
	KindProgram Kind = "program"
	// KindTrust is a change in what the ledger trusts.
	KindTrust Kind = "trust"
	// KindReported is an outside dispatcher's result. It has no [Verdict], since we reached none.
	KindReported Kind = "reported"
	// KindState stands for an update that changed the state and appended nothing.
	KindState Kind = "state"
)

// Kinds lists every kind of record.
func Kinds() []Kind {
	return []Kind{KindVerify, KindIntegrity, KindSign, KindGate, KindProgram, KindTrust, KindReported, KindState}
}

// A Verdict is how one of our own decisions came out.
type Verdict string

// The verdicts match the exit statuses 0, 1 and 3.
const (
	Pass      Verdict = "pass"
	Refused   Verdict = "refused"
	Unchecked Verdict = "unchecked"
)

// A Record is one entry of the log. The ledger sets Version, Seq, Time and State.
type Record struct {
	Version int `json:"version"`
	// Seq is the record's index in the tree, from 0.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Action says which flow or transition it was, such as "verify-blob" or "begin".
	Action string `json:"action,omitzero"`
	// Verdict may be left out if Audit is set, and then follows from it.
	Verdict Verdict     `json:"verdict,omitzero"`
	Reason  reason.Code `json:"reason,omitzero"`
	Message string      `json:"message,omitzero"`
	// Subject is what people call the thing that was judged.
	Subject string `json:"subject,omitzero"`
	// Digests starts with the digest of what was judged, and goes on with others to find it by.
	Digests []predicate.Digest `json:"digests,omitempty"`
	Signers []Signer           `json:"signers,omitempty"`
	Policy  *PolicyRef         `json:"policy,omitzero"`
	// Evidence lists what [Tx.Keep] stored for this record.
	Evidence []predicate.Digest `json:"evidence,omitempty"`
	// Audit may be left out if Verdict is set, and then follows from the other members.
	Audit *agt.AuditRecord `json:"audit,omitzero"`
	// Detail is any further JSON that the kind needs.
	Detail jsontext.Value `json:"detail,omitzero"`
	State  StateChange    `json:"state,omitzero"`
}

// A Signer is one key or identity that a record is about.
type Signer struct {
	// Key is the key's ID, or a keyless identity's fingerprint.
	Key string `json:"key,omitzero"`
	// Fingerprint is the key's OpenSSH fingerprint, which is how people are shown it.
	Fingerprint string `json:"fingerprint,omitzero"`
	// ID and Owner are those of the policy's entry.
	ID    string `json:"id,omitzero"`
	Owner string `json:"owner,omitzero"`
	// Counted says that the signature was good and vouched for the subject; Reason says why not.
	Counted bool        `json:"counted,omitzero"`
	Reason  reason.Code `json:"reason,omitzero"`
}

// A PolicyRef names one version of a policy. Its bytes are kept as evidence.
type PolicyRef struct {
	ID     string           `json:"id"`
	Serial int64            `json:"serial"`
	Digest predicate.Digest `json:"digest"`
}

// A StateChange names the entries that an update took out of the state and put into it, by the
// first 16 bytes of the SHA-256 of each: the key's length in four bytes, the key, and the value.
type StateChange struct {
	Removed []byte `json:"removed,omitzero"`
	Added   []byte `json:"added,omitzero"`
}

// SetOutcome sets Verdict, Reason and Message from the error that the work returned, or nil.
func (r *Record) SetOutcome(err error) {
	r.Verdict, r.Reason, r.Message = Pass, "", ""
	if failure := reason.Of(err); failure != nil {
		r.Verdict, r.Reason, r.Message = Unchecked, failure.Code, failure.Message
		if failure.Kind == reason.Refused {
			r.Verdict = Refused
		}
	}
}

// complete fills in whichever of Verdict and Audit was left out.
func (r *Record) complete() error {
	switch {
	case r.Kind == "":
		return reason.Misuse("a ledger record needs a kind")
	case r.Kind == KindReported && (r.Verdict != "" || r.Audit == nil):
		return reason.Misuse("a reported result needs an audit record, and has no verdict of ours")
	case r.Verdict != "" && r.Verdict != Pass && r.Verdict != Refused && r.Verdict != Unchecked:
		return reason.Misuse("%q is not a verdict", r.Verdict)
	case r.Verdict != "" && r.Audit == nil:
		r.Audit = agt.Decided(r.judgement())
	case r.Verdict == "" && r.Audit != nil && r.Kind != KindReported:
		r.Verdict = Refused
		if r.Audit.Verdict.Permits() {
			r.Verdict = Pass
		}
	}
	if len(r.Digests) == 0 && r.Audit != nil {
		if artefact, ok := r.Audit.ArtefactDigest(); ok {
			r.Digests = []predicate.Digest{artefact}
		}
	}
	return nil
}

func (r *Record) judgement() agt.Judgement {
	j := agt.Judgement{Action: string(r.Kind), Allow: r.Verdict == Pass, Reason: string(r.Reason)}
	if r.Action != "" && r.Action != j.Action {
		j.Action += "." + r.Action
	}
	if r.Policy != nil {
		j.PolicyID = r.Policy.ID
	}
	if len(r.Digests) > 0 {
		j.Subject = r.Digests[0]
	}
	return j
}

// kept yields the digests of the evidence that the record rests on.
func (r *Record) kept(yield func(predicate.Digest) bool) {
	for _, digest := range r.Evidence {
		if !yield(digest) {
			return
		}
	}
	if r.Policy != nil {
		yield(r.Policy.Digest)
	}
}

// The fields that records are found by.
const (
	byKind    = "kind"
	byVerdict = "verdict"
	bySubject = "subject"
	byDigest  = "digest"
	bySigner  = "signer"
)

func (r *Record) eachField(visit func(field, value string)) {
	ifSet := func(field, value string) {
		if value != "" {
			visit(field, value)
		}
	}
	ifSet(byKind, string(r.Kind))
	ifSet(byVerdict, string(r.Verdict))
	if r.Audit != nil {
		ifSet(byVerdict, string(r.Audit.Verdict))
	}
	ifSet(bySubject, r.Subject)
	for _, digest := range r.Digests {
		ifSet(byDigest, digest.String())
	}
	for _, signer := range r.Signers {
		// A pass is not to the credit of a signature that did not count towards it.
		if signer.Counted || r.Kind != KindVerify || r.Verdict != Pass {
			ifSet(bySigner, signer.Key)
			ifSet(bySigner, signer.Fingerprint)
			ifSet(bySigner, signer.ID)
			ifSet(bySigner, signer.Owner)
		}
	}
}

func (r *Record) row() (Row, error) {
	// A file name need not be UTF-8, and must not keep a verdict from being recorded.
	data, err := json.Marshal(r, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return Row{}, reason.Misuse("cannot write a ledger record: %w", err)
	}
	if len(data) > MaxRecord {
		return Row{}, reason.Refuse(reason.LimitExceeded, "a ledger record of %d bytes is past the limit of %d", len(data), MaxRecord)
	}
	return Row{Seq: r.Seq, Terms: r.encodeTerms(), Record: data}, nil
}

func decodeRow(row Row) (*Record, error) {
	var r Record
	if err := json.Unmarshal(row.Record, &r); err != nil || r.Seq != row.Seq || r.Version != SchemaVersion {
		return nil, damaged("record %d is malformed or out of place", row.Seq)
	}
	return &r, nil
}

package ledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Trust is a policy, narrowed by what the ledger remembers of other versions of it.
type Trust struct {
	// Policy is as it was written. Pass its signers through [Trust.Standing] before use.
	Policy *policy.Policy
	barred barred
}

// IsRevoked reports whether any version of the policy has revoked any of the fingerprints.
func (t *Trust) IsRevoked(fingerprints ...string) bool {
	return holdsAny(t.barred.Revoked, fingerprints)
}

// IsSuspended reports whether any of the fingerprints is suspended, perhaps by a later version.
func (t *Trust) IsSuspended(fingerprints ...string) bool {
	return holdsAny(t.barred.Suspended, fingerprints)
}

// Standing returns a signer of the policy with the status that it has now.
func (t *Trust) Standing(s policy.Signer) policy.Signer {
	switch fingerprints := s.Fingerprints(); {
	case t.IsRevoked(fingerprints...):
		s.Status = policy.Revoked
	case s.Status == policy.Active && t.IsSuspended(fingerprints...):
		s.Status = policy.Suspended
	}
	return s
}

// barred holds sorted fingerprints.
type barred struct {
	Revoked   []string `json:"revoked,omitempty"`
	Suspended []string `json:"suspended,omitempty"`
}

func barredBy(p *policy.Policy) barred {
	b := barred{Revoked: p.Revoked()}
	for _, s := range p.Signers() {
		if s.Status == policy.Suspended {
			b.Suspended = append(b.Suspended, s.Fingerprints()...)
		}
	}
	return b.with(barred{})
}

func (b barred) with(more barred) barred {
	union := func(x, y []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(x, y)))) }
	return barred{union(b.Revoked, more.Revoked), union(b.Suspended, more.Suspended)}
}

func (b barred) without(known barred) barred {
	minus := func(x, y []string) []string {
		return slices.DeleteFunc(slices.Clone(x), func(f string) bool { return holdsAny(y, []string{f}) })
	}
	return barred{minus(b.Revoked, known.Revoked), minus(b.Suspended, known.Suspended)}
}

func (b barred) isEmpty() bool { return len(b.Revoked)+len(b.Suspended) == 0 }

func holdsAny(sorted, fingerprints []string) bool {
	return slices.ContainsFunc(fingerprints, func(f string) bool {
		_, found := slices.BinarySearch(sorted, f)
		return found
	})
}

// A memory is what the ledger has seen of one policy id: the highest serial, every key that was
// ever revoked, and those suspended at that serial.
type memory struct {
	Serial int64  `json:"serial"`
	Barred barred `json:"barred"`
}

func memoryKey(policyID string) string {
	return trustPrefix + predicate.DigestOf([]byte(policyID)).Hex()
}

// Observe shows the ledger a policy that is about to be relied on, and returns what may be trusted
// under it. It refuses a lower serial than the ledger has seen for the policy's id with
// [PolicyRollback], and one that lifts a suspension without raising the serial with
// [PolicyConflict]. The transaction can go on after either, to record the refusal.
//
// A higher serial, or a key newly revoked or suspended, appends a record of [KindTrust], and those
// keys are barred from the policy stored for programs too if it has the same id. The first sight of
// a policy that bars nobody appends nothing: the caller's own record tells of it.
func (tx *Tx) Observe(p *policy.Policy) (*Trust, error) {
	trust, change, err := tx.observe(p)
	if change != nil {
		tx.appendTrust("observe", p, *change)
	}
	return trust, err
}

// Observe is [Tx.Observe] in an update of its own, for a policy that has just been edited. Even a
// policy that is refused as out of date has its revocations remembered.
func (l *Ledger) Observe(ctx context.Context, p *policy.Policy) error {
	var stale error
	err := l.Update(ctx, func(tx *Tx) error {
		_, change, err := tx.observe(p)
		if reason.IsRefusal(err) {
			stale = err
			change, err = tx.observeRevocations(p)
		}
		if change == nil && len(tx.writes) > 0 {
			change = new(trustChange)
		}
		if change != nil {
			tx.appendTrust("observe", p, *change)
		}
		return err
	})
	return cmp.Or(err, stale)
}

func (tx *Tx) observeRevocations(p *policy.Policy) (*trustChange, error) {
	var seen memory
	_, err := tx.getJSON(memoryKey(p.ID()), &seen)
	newly := barred{Revoked: barredBy(p).Revoked}.without(seen.Barred)
	if err != nil || newly.isEmpty() {
		return nil, err
	}
	tx.putJSON(memoryKey(p.ID()), memory{seen.Serial, seen.Barred.with(newly)})
	return &trustChange{Newly: newly}, tx.barFromPrograms(p.ID(), newly)
}

// Pin returns what may be trusted under a policy that was made up for one call, and so has no
// versions: nothing that any policy has revoked. The ledger remembers nothing of it.
func (tx *Tx) Pin(p *policy.Policy) (*Trust, error) {
	var revoked []string
	for entry, err := range tx.scan(trustPrefix) {
		if err != nil {
			return nil, err
		}
		var seen memory
		if json.Unmarshal(entry.Value, &seen) != nil {
			return nil, damaged("the entry %q is malformed", entry.Key)
		}
		revoked = append(revoked, seen.Barred.Revoked...)
	}
	slices.Sort(revoked)
	return &Trust{p, barred{Revoked: revoked}}, nil
}

// A trustChange is the detail of a record of [KindTrust].
type trustChange struct {
	Newly    barred `json:",embed"`
	Audience string `json:"audience,omitzero"`
}

// observe returns a change only if it deserves a record.
func (tx *Tx) observe(p *policy.Policy) (*Trust, *trustChange, error) {
	key := memoryKey(p.ID())
	if err := tx.load(key, evidenceKey(p.Digest())); err != nil {
		return nil, nil, err
	}
	var seen memory
	known, err := tx.getJSON(key, &seen)
	if err != nil {
		return nil, nil, err
	}
	if known {
		if err := seen.admit(p); err != nil {
			return nil, nil, err
		}
	}
	stated := barredBy(p)
	newly := stated.without(seen.Barred)
	if known && p.Serial() == seen.Serial && newly.isEmpty() {
		return &Trust{p, seen.Barred}, nil, nil
	}
	if p.Serial() > seen.Serial {
		seen.Barred.Suspended = nil
	}
	seen = memory{p.Serial(), seen.Barred.with(stated)}
	tx.putJSON(key, seen)
	if !known && newly.isEmpty() {
		return &Trust{p, seen.Barred}, nil, nil
	}
	if err := tx.barFromPrograms(p.ID(), stated); err != nil {
		return nil, nil, err
	}
	return &Trust{p, seen.Barred}, &trustChange{Newly: newly}, nil
}

func (m memory) admit(p *policy.Policy) error {
	if p.Serial() < m.Serial {
		return reason.Refuse(PolicyRollback, "policy %q has serial %d, but the ledger has seen serial %d", p.Name(), p.Serial(), m.Serial).
			WithHint("use the current policy file; an older copy cannot bring trust back")
	}
	if p.Serial() > m.Serial || len(m.Barred.Suspended) == 0 {
		return nil
	}
	// An authority or a pattern may cover a suspended key that the policy no longer lists.
	dropped := len(m.Barred.without(barredBy(p)).Suspended) > 0
	for _, s := range p.Signers() {
		if s.Status == policy.Active && (holdsAny(m.Barred.Suspended, s.Fingerprints()) || dropped && s.Kind != policy.KindKey) {
			return reason.Refuse(PolicyConflict, "policy %q would lift a suspension through %s, but the ledger saw that suspension at the same serial, %d",
				p.Name(), s, m.Serial).WithHint("use the current policy file; to lift a suspension, run 'fluxseal policy resume' or raise the serial")
		}
	}
	return nil
}

func (tx *Tx) appendTrust(action string, p *policy.Policy, change trustChange) {
	record := Record{Kind: KindTrust, Action: action, Subject: p.Name(), Digests: []predicate.Digest{p.Digest()}, Policy: tx.KeepPolicy(p)}
	for _, s := range p.Signers() {
		fingerprints := s.Fingerprints()
		signer := Signer{Key: fingerprints[0], ID: s.ID, Owner: s.Owner}
		switch {
		case holdsAny(change.Newly.Revoked, fingerprints):
			signer.Reason = policy.KeyRevoked
		case holdsAny(change.Newly.Suspended, fingerprints):
			signer.Reason = policy.KeySuspended
		default:
			continue
		}
		if s.Kind != policy.KindIdentity {
			signer.Fingerprint = s.PublicKey.Fingerprint()
		}
		record.Signers = append(record.Signers, signer)
	}
	detail, err := json.Marshal(change)
	tx.fail(err)
	record.Detail = detail
	tx.Append(record)
}

// KeepPolicy keeps a policy as evidence, and returns how a record names it.
func (tx *Tx) KeepPolicy(p *policy.Policy) *PolicyRef {
	tx.Keep(p.Bytes())
	return new(RefOf(p))
}

// RefOf names one version of a policy.
func RefOf(p *policy.Policy) PolicyRef {
	return PolicyRef{ID: p.ID(), Serial: p.Serial(), Digest: p.Digest()}
}

func (tx *Tx) getJSON(key string, into any) (found bool, err error) {
	data, err := tx.get(key)
	if data != nil && json.Unmarshal(data, into) != nil {
		err = cmp.Or(err, damaged("the entry %q is malformed", key))
	}
	return data != nil, err
}

func (tx *Tx) putJSON(key string, value any) {
	data, err := json.Marshal(value)
	tx.fail(err)
	tx.put(key, data)
}

package ledger

import (
	"context"
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// settings are what programs are admitted under.
type settings struct {
	Audience string    `json:"audience"`
	Policy   PolicyRef `json:"policy"`
	// Barred only grows, until [Ledger.Trust] drops the suspensions.
	Barred barred `json:"barred"`
}

// Init stores the policy that programs are admitted under, and the ledger's audience, which it
// returns. An empty audience means a random one. Doing the same again changes nothing; anything
// else is refused with [AlreadyInitialized].
func (l *Ledger) Init(ctx context.Context, p *policy.Policy, audience string) (string, error) {
	if audience != "" && !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9:_.@/+-]{0,511}$`).MatchString(audience) {
		return "", reason.Misuse("%.80q cannot be an audience", audience).
			WithHint("use up to 512 letters, digits and any of : _ . @ / + -, starting with a letter or digit")
	}
	var s settings
	err := l.Update(ctx, func(tx *Tx) error {
		found, err := tx.getJSON(settingsKey, &s)
		switch {
		case err != nil:
			return err
		case !found:
			if s.Audience = audience; audience == "" {
				s.Audience = "ledger:" + strings.ToLower(rand.Text())
			}
			return tx.store("init", s, p)
		case audience != "" && audience != s.Audience:
			return reason.Refuse(AlreadyInitialized, "the ledger %s already has the audience %s, which never changes", l.Name(), s.Audience)
		case p.Digest() != s.Policy.Digest:
			return reason.Refuse(AlreadyInitialized, "the ledger %s already has another policy", l.Name()).
				WithHint("change it with 'fluxseal ledger trust --policy FILE'")
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return s.Audience, nil
}

// Trust replaces the policy that [Ledger.Init] stored, with the refusals of [Tx.Observe]. Keys that
// were revoked stay revoked, even under a policy with another id.
func (l *Ledger) Trust(ctx context.Context, p *policy.Policy) error {
	return l.Update(ctx, func(tx *Tx) error {
		s, err := tx.settings()
		if err != nil {
			return err
		}
		return tx.store("trust", s, p)
	})
}

func (tx *Tx) store(action string, s settings, p *policy.Policy) error {
	trust, change, err := tx.observe(p)
	if err != nil {
		return err
	}
	if change == nil {
		if s.Policy.Digest == p.Digest() {
			return nil
		}
		change = new(trustChange)
	}
	s.Policy, s.Barred = *tx.KeepPolicy(p), trust.barred.with(barred{Revoked: s.Barred.Revoked})
	tx.putJSON(settingsKey, s)
	change.Audience = s.Audience
	tx.appendTrust(action, p, *change)
	return nil
}

func (tx *Tx) barFromPrograms(policyID string, more barred) error {
	var s settings
	found, err := tx.getJSON(settingsKey, &s)
	if err == nil && found && s.Policy.ID == policyID {
		s.Barred = s.Barred.with(more)
		tx.putJSON(settingsKey, s)
	}
	return err
}

func (tx *Tx) settings() (s settings, err error) {
	found, err := tx.getJSON(settingsKey, &s)
	if err == nil && !found {
		err = reason.Refuse(NotInitialized, "the ledger %s has no policy and audience for programs", tx.ledger.Name()).
			WithHint("run 'fluxseal ledger init --policy FILE' once")
	}
	return s, err
}

// Audience returns what [Ledger.Init] stored, or refuses with [NotInitialized].
func (tx *Tx) Audience() (string, error) {
	s, err := tx.settings()
	return s.Audience, err
}

// Policy returns the policy stored for programs, narrowed by every revocation and suspension that
// the ledger has seen since. It refuses with [NotInitialized] if there is none. The policy may be
// older than one the ledger has seen, so use the result in place of [Tx.Observe].
func (tx *Tx) Policy() (*Trust, error) {
	s, err := tx.settings()
	if err != nil {
		return nil, err
	}
	p := tx.ledger.parsed.Load()
	if p == nil || p.Digest() != s.Policy.Digest {
		data, err := tx.Evidence(s.Policy.Digest)
		if err != nil {
			return nil, err
		}
		if p, err = policy.Parse(data); err != nil {
			return nil, damaged("the stored policy cannot be read: %v", err)
		}
		tx.ledger.parsed.Store(p)
	}
	tx.storedPolicy = &s.Policy.Digest
	return &Trust{p, s.Barred}, nil
}

package program

import (
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// Format is the @version of a program.
	Format = "EP-BOUNDED-EXECUTION-PROGRAM-v1"
	// ClaimBoundary is what every program says that it does, and does not, establish.
	ClaimBoundary = "typed_reachability_attempt_budget_and_effect_concurrency_not_intent_safety_effect_truth_or_complete_mediation"
)

// A Program bounds which actions may start, in what order and how often. Its JSON is the payload:
// what is signed, less the issuer. One that this package returns is valid, with every list sorted.
type Program struct {
	ID       string
	TenantID string
	// SubjectID is who may act. Audience is the one store that may admit the actions.
	SubjectID, Audience string
	// These three digests are of bytes that the authorizer chooses. A successor keeps the objective
	// and the presentation, and needs an authorization that was never used before.
	ObjectiveDigest, PresentationDigest, AuthorizationDigest predicate.Digest
	// Version counts from 1. Each later version names the digest of the one that it Supersedes.
	Version    int64
	Supersedes *predicate.Digest
	// The program is valid from ValidFrom until just before ExpiresAt.
	IssuedAt, ValidFrom, ExpiresAt Time
	// MaxTotalOccurrences counts every reservation, released ones too.
	MaxTotalOccurrences int64
	// MaxConcurrentEffects counts occurrences that have begun and have no terminal outcome.
	MaxConcurrentEffects int64
	Budgets              []Budget
	Nodes                []Node
}

// A Budget is a quantity that occurrences draw on. Unit is only a label.
type Budget struct {
	ID    string `json:"budget_id"`
	Unit  string `json:"unit"`
	Limit int64  `json:"limit"`
}

// A Node is one action and the terms on which it may occur.
type Node struct {
	ID     string
	Action Action
	// TrustProgramDigest must be the authorization policy digest of each admission.
	TrustProgramDigest predicate.Digest
	DependsOn          []Dependency
	MaxOccurrences     int64
	// Charges are what each occurrence draws, whatever its outcome.
	Charges []Charge
}

// A Mode says how an action is matched.
type Mode string

const (
	// Exact matches one action, by CAID and digest.
	Exact Mode = "exact"
	// Profile matches the actions that a verifier finds to fit a profile.
	Profile Mode = "profile"
)

// An Action is what a node allows. Only the two fields of its Mode are used.
type Action struct {
	Mode Mode

	CAID   string
	Digest predicate.Digest

	ProfileID     string
	ProfileDigest predicate.Digest
}

// A Dependency holds once its node has an occurrence with one of the outcomes, which are
// [Committed], [ProvenNotCommitted] or both.
type Dependency struct {
	NodeID   string  `json:"node_id"`
	Outcomes []State `json:"outcomes"`
}

// A Charge is an amount of a budget.
type Charge struct {
	BudgetID string `json:"budget_id"`
	Amount   int64  `json:"amount"`
}

// Parse reads the unsigned input of a program, a closed object of 16 members, and normalises it.
func Parse(data []byte) (*Program, error) {
	if err := checkSize("program", len(data), MaxProgramSize); err != nil {
		return nil, err
	}
	p := new(Program)
	err := unmarshal(data, func(c *codec) {
		c.looseTimes = true
		p.shape(c, false, nil)
	})
	if err != nil {
		return nil, invalidProgram(err)
	}
	return p.Normalized()
}

func invalidProgram(cause error) error {
	return reason.Refuse(SchemaInvalid, "invalid program: %w", cause)
}

// Node returns the node with the given id, or nil. The nodes must be sorted.
func (p *Program) Node(id string) *Node {
	if i, ok := find(p.Nodes, id, nodeID); ok {
		return &p.Nodes[i]
	}
	return nil
}

// MarshalJSON writes the payload.
func (p *Program) MarshalJSON() ([]byte, error) { return encode(p.payload) }

// UnmarshalJSON reads a payload, which must be valid and normalised.
func (p *Program) UnmarshalJSON(data []byte) error {
	*p = Program{}
	if err := unmarshal(data, p.payload); err != nil {
		return invalidProgram(err)
	}
	return p.check()
}

func (p *Program) payload(c *codec) { p.shape(c, true, nil) }

// shape is the unsigned input; with the constants, the payload; and with an issuer too, the body.
func (p *Program) shape(c *codec, constants bool, issuer *Issuer) {
	c.begin()
	if constants {
		c.at("@version").constant(Format)
	}
	c.at("audience").id(&p.Audience)
	c.at("authorization_digest").digest(&p.AuthorizationDigest)
	list(c.at("budgets"), &p.Budgets, 1, MaxBudgets, (*Budget).shape)
	if constants {
		c.at("claim_boundary").constant(ClaimBoundary)
	}
	c.at("expires_at").time(&p.ExpiresAt)
	c.at("issued_at").time(&p.IssuedAt)
	if issuer != nil {
		issuer.shape(c.at("issuer"))
	}
	c.at("max_concurrent_effects").integer(&p.MaxConcurrentEffects, 1, MaxOccurrences)
	c.at("max_total_occurrences").integer(&p.MaxTotalOccurrences, 1, MaxOccurrences)
	list(c.at("nodes"), &p.Nodes, 1, MaxNodes, (*Node).shape)
	c.at("objective_digest").digest(&p.ObjectiveDigest)
	c.at("presentation_digest").digest(&p.PresentationDigest)
	c.at("program_id").id(&p.ID)
	c.at("subject_id").id(&p.SubjectID)
	c.at("supersedes_program_digest").digestOrNull(&p.Supersedes)
	c.at("tenant_id").id(&p.TenantID)
	c.at("valid_from").time(&p.ValidFrom)
	c.at("version").integer(&p.Version, 1, MaxInteger)
	c.end()
}

func (b *Budget) shape(c *codec) {
	c.begin()
	c.at("budget_id").id(&b.ID)
	c.at("limit").integer(&b.Limit, 1, MaxInteger)
	c.at("unit").id(&b.Unit)
	c.end()
}

func (n *Node) shape(c *codec) {
	c.begin()
	n.Action.shape(c.at("action"))
	list(c.at("charges"), &n.Charges, 1, MaxBudgets, (*Charge).shape)
	list(c.at("depends_on"), &n.DependsOn, 0, MaxDependencies, (*Dependency).shape)
	c.at("max_occurrences").integer(&n.MaxOccurrences, 1, MaxOccurrences)
	c.at("node_id").id(&n.ID)
	c.at("trust_program_digest").digest(&n.TrustProgramDigest)
	c.end()
}

func (a *Action) shape(c *codec) {
	c.begin()
	if a.Mode == Exact || c.reading && c.nextName() < "mode" {
		c.at("action_digest").digest(&a.Digest)
		c.at("caid").text(&a.CAID, IsCAID, "a CAID: caid:1:TYPE.VERSION:jcs-sha256: and 43 base64url characters")
		oneOf(c.at("mode"), &a.Mode, Exact)
	} else {
		oneOf(c.at("mode"), &a.Mode, Profile)
		c.at("profile_digest").digest(&a.ProfileDigest)
		c.at("profile_id").id(&a.ProfileID)
	}
	c.end()
}

func (d *Dependency) shape(c *codec) {
	c.begin()
	c.at("node_id").id(&d.NodeID)
	list(c.at("outcomes"), &d.Outcomes, 1, 2, (*State).terminal)
	c.end()
}

func (ch *Charge) shape(c *codec) {
	c.begin()
	c.at("amount").integer(&ch.Amount, 1, MaxInteger)
	c.at("budget_id").id(&ch.BudgetID)
	c.end()
}

package flux

import (
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// A profile is a ConsentProfile. With no list of allowed use cases, allowed is empty.
type profile struct {
	*document
	allowed, denied nameSet
	// vetted is set once its denials have been compared with the names that FLUID has.
	vetted bool
}

func (b *bundle) profilesByCampaign() map[string]*profile {
	profiles := map[string]*profile{}
	for d := range b.ofKind("ConsentProfile") {
		profiles[d.id] = &profile{document: d, allowed: namesIn(d.spec.Get("allowedUseCases")), denied: namesIn(d.spec.Get("deniedUseCases"))}
	}
	byCampaign := map[string]*profile{}
	for d := range b.ofKind("Campaign") {
		byCampaign[d.id] = profiles[d.spec.Get("consentRef").Str()]
	}
	return byCampaign
}

// A consent is the profiles that gate one Simulation, through its campaigns.
type consent struct {
	simulation *document
	gating     []*profile
	// limiting is the first profile that restricts use cases at all.
	limiting *profile
	// objectors holds, for each use case asked about, the first profile against it or nil.
	objectors map[string]*profile
}

func consentFor(simulation *document, byCampaign map[string]*profile) *consent {
	c := &consent{simulation: simulation, objectors: map[string]*profile{}}
	for ref := range simulation.spec.Get("campaignRefs").Items() {
		if p := byCampaign[ref.Str()]; p != nil {
			if c.gating = append(c.gating, p); c.limiting == nil && len(p.allowed)+len(p.denied) > 0 {
				c.limiting = p
			}
		}
	}
	return c
}

func (c *consent) objector(useCase string) *profile {
	p, known := c.objectors[useCase]
	if !known {
		objects := func(p *profile) bool { return p.denied[useCase] || len(p.allowed) > 0 && !p.allowed[useCase] }
		if i := slices.IndexFunc(c.gating, objects); i >= 0 {
			p = c.gating[i]
		}
		c.objectors[useCase] = p
	}
	return p
}

func (b *bundle) checkConsent(consent *consent, at *yaml11.Node, c *contract, e *expose) {
	if len(consent.gating) == 0 || !c.sound && (c.schema != nil || e.oversized()) {
		return
	}
	if !e.readable() {
		b.fail(c.file, e.policy, "write agentPolicy as a mapping, and allowedUseCases as a list of names",
			"consent cannot be checked, as the agentPolicy of the expose %s has the wrong shape", e.id)
		return
	}
	file := consent.simulation.file
	if e.useCases.Len() == 0 && consent.limiting != nil {
		b.warn(file, at, "list the expose's uses under policy.agentPolicy.allowedUseCases in "+c.file,
			"the expose %s states no use cases, so it passes whatever the consent profile %s allows or denies", e.id, consent.limiting.root.Get("id"))
	}
	if e.useCases.Len() > 0 && len(consent.objectors) == 0 {
		for _, p := range consent.gating {
			b.vetDenials(p)
		}
	}
	for useCase := range e.useCases.Items() {
		if p := consent.objector(useCase.Str()); p != nil {
			verb := "does not allow"
			if p.denied[useCase.Str()] {
				verb = "denies"
			}
			b.fail(c.file, useCase, "remove the use case from the contract, or record the consent in "+p.file,
				"the expose %s allows %s, but %s emits it under the consent profile %s, which %s that", e.id, useCase, file, p.root.Get("id"), verb)
		}
	}
}

// oversized spots use cases beyond any real contract's. A contract with no schema never passes, so
// they need not be read again for every emit.
func (e *expose) oversized() bool {
	const most = 64
	return e.useCases.Len() > most ||
		slices.ContainsFunc(slices.Collect(e.useCases.Items()), func(useCase *yaml11.Node) bool { return len(useCase.Text) > most })
}

func (e *expose) readable() bool {
	for useCase := range e.useCases.Items() {
		if useCase.Kind() != yaml11.String {
			return false
		}
	}
	return (e.policy == nil || e.policy.Kind() == yaml11.Mapping) && (e.useCases == nil || e.useCases.Kind() == yaml11.List)
}

// vetDenials warns of a denial that no contract could ever meet.
func (b *bundle) vetDenials(p *profile) {
	if p.vetted {
		return
	}
	p.vetted = true
	known := strings.Fields(schema.UseCases)
	for denied := range p.spec.Get("deniedUseCases").Items() {
		if !slices.Contains(known, denied.Str()) {
			b.warn(p.file, denied, b.nearOr(denied.Str(), slices.Values(known), "to bind contracts, deny some of "+strings.Join(known, ", ")),
				"denying %s binds no contract, as FLUID has no such use case", denied)
		}
	}
}

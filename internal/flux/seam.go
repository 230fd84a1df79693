package flux

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/predicate"
)

// A contract is a FLUID contract, with what a Simulation may ask of it.
type contract struct {
	*document
	version *yaml11.Node
	exposes map[string]*expose
}

// An expose is one output of a contract.
type expose struct {
	id *yaml11.Node
	// policy is its agentPolicy and useCases that policy's allowedUseCases. Either may be absent.
	policy, useCases *yaml11.Node
}

func (b *bundle) addContract(d *document) {
	if d.id == "" {
		if d.schema == nil || d.sound { // Otherwise the schema has said so.
			b.fail(d.file, cmp.Or(d.root.Get("id"), d.root), "give it an id, in quotes if it looks like a number", "a contract needs an id that is text")
		}
		return
	}
	c := &contract{d, d.root.Get("fluidVersion"), map[string]*expose{}}
	b.contracts[d.id] = c
	for item := range d.root.Get("exposes").Items() {
		id := item.Get("exposeId")
		if first := c.exposes[id.Str()]; first != nil {
			b.fail(d.file, id, "give each expose its own exposeId", "the exposeId %s is already used on line %d", id, first.id.Line())
		} else if id.Str() != "" {
			policy := item.Get("policy", "agentPolicy")
			c.exposes[id.Str()] = &expose{id, policy, policy.Get("allowedUseCases")}
		}
	}
}

// scores are the most and the least credible Playbacks of a World.
type scores struct{ best, worst *document }

func credibilityOf(playback *document) *yaml11.Node {
	return playback.spec.Get("scorecard", "credibility")
}

func (b *bundle) scoresByWorld() map[string]scores {
	byWorld := map[string]scores{}
	for playback := range b.ofKind("Playback") {
		if credibility := credibilityOf(playback); credibility != nil {
			world := playback.spec.Get("worldRef").Str()
			s := byWorld[world]
			if s.best == nil || credibility.Num() > credibilityOf(s.best).Num() {
				s.best = playback
			}
			if s.worst == nil || credibility.Num() < credibilityOf(s.worst).Num() {
				s.worst = playback
			}
			byWorld[world] = s
		}
	}
	return byWorld
}

// checkSeams holds what each Simulation emits to the contract that it names.
func (b *bundle) checkSeams() {
	byWorld, profiles := b.scoresByWorld(), b.profilesByCampaign()
	for simulation := range b.ofKind("Simulation") {
		consent, scores := consentFor(simulation, profiles), byWorld[simulation.spec.Get("worldRef").Str()]
		for emit := range simulation.spec.Get("emits").Items() {
			b.checkCredibility(simulation, emit.Get("minCredibility"), scores)
			b.checkEmit(simulation, emit, consent)
		}
	}
}

func (b *bundle) checkEmit(simulation *document, emit *yaml11.Node, consent *consent) {
	product, exposeID, wanted := emit.Get("productRef"), emit.Get("exposeId"), emit.Get("fluidVersion")
	c := b.contracts[product.Str()]
	if c == nil {
		if !b.broken[product.Str()] {
			b.fail(simulation.file, product, b.nearOr(product.Str(), maps.Keys(b.contracts), "add the contract to the top folder as NAME.fluid.yml"),
				"productRef names %s, but no FLUID contract has that id", product)
		}
		return
	}
	b.checkFluidVersion(simulation, wanted, c)
	b.seams = append(b.seams, predicate.Seam{
		SimulationID: simulation.id, ProductRef: c.id, ExposeID: exposeID.Str(), FluidVersion: wanted.Str(),
		ContractDigest: b.checkContractDigest(simulation, emit.Get("provenance", "contractDigest"), c),
	})
	if e := c.exposes[exposeID.Str()]; e != nil {
		b.checkConsent(consent, exposeID, c, e)
	} else {
		b.fail(simulation.file, exposeID, b.nearOr(exposeID.Str(), maps.Keys(c.exposes), "use an exposeId from "+c.file),
			"the contract %s has no expose %s", product, exposeID)
	}
}

func (b *bundle) checkFluidVersion(simulation *document, wanted *yaml11.Node, c *contract) {
	releases := schema.FluidReleases()
	admits := func(version string) bool { return satisfies(version, wanted.Str()) }
	switch have := c.version.Str(); {
	case !isRange(wanted.Str()) && have == wanted.Str():
	case isRange(wanted.Str()) && !slices.ContainsFunc(releases, admits):
		b.fail(simulation.file, wanted, "use a range that admits one of "+strings.Join(releases, ", "), "no FLUID release meets the range %s", wanted)
	case !isRange(wanted.Str()) || !admits(have):
		b.fail(simulation.file, wanted, "change one to agree with the other", "the emit wants FLUID %s, but %s has fluidVersion %s", wanted, c.file, c.version)
	case !slices.Contains(releases, have):
		b.fail(simulation.file, wanted, "pin a preview exactly, or use a released version",
			"the range %s selects only FLUID releases, and %s has fluidVersion %s", wanted, c.file, c.version)
	}
}

// checkContractDigest returns the digest that an emit declares, or zero if it declares none.
func (b *bundle) checkContractDigest(simulation *document, declared *yaml11.Node, c *contract) predicate.Digest {
	if declared == nil {
		return predicate.Digest{}
	}
	digest, err := c.contentDigest()
	if err != nil {
		b.fail(simulation.file, declared, "put it in quotes, in "+c.file, "contractDigest cannot be checked, as the contract has no content digest: %v", err)
	} else if declared.Str() != digest.String() {
		b.fail(simulation.file, declared, "if the change is intended, write "+digest.String(), "contractDigest is not the content digest of %s", c.file)
	}
	return digest
}

func (b *bundle) checkCredibility(simulation *document, minimum *yaml11.Node, s scores) {
	switch world := simulation.spec.Get("worldRef"); {
	case minimum == nil:
	case b.partial && (s.best == nil || credibilityOf(s.best).Num() < minimum.Num()):
	case s.best == nil:
		b.fail(simulation.file, minimum, "add a Playback with that worldRef and a scorecard, or remove minCredibility",
			"minCredibility is set, but no Playback of the World %s has a scorecard", world)
	case credibilityOf(s.best).Num() < minimum.Num():
		b.fail(simulation.file, minimum, "calibrate the twin further, or lower minCredibility",
			"minCredibility is %s, but the best scorecard of the World %s, in %s, has %s", minimum, world, s.best.file, credibilityOf(s.best))
	case credibilityOf(s.worst).Num() < minimum.Num():
		b.warn(simulation.file, minimum, "remove that Playback if it is out of date",
			"minCredibility %s is met by the best scorecard, but the one in %s has only %s", minimum, s.worst.file, credibilityOf(s.worst))
	}
}

package flux

import (
	"maps"
	"math"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// checkAlone applies the schema, and then the rules that look at one document.
func (f *findings) checkAlone(d *document) {
	if d.schema == nil {
		return
	}
	errs, warnings := d.schema.Check(d.file, d.root)
	f.errors.add(errs...)
	f.warnings.add(warnings...)
	if d.sound = len(errs) == 0; !d.sound || holdsContracts(d.file) {
		return
	}
	f.checkAgentPolicy(d)
	switch d.kind {
	case "World":
		f.checkShares(d, d.spec.Get("population"), "lifecycleMix")
	case "Experiment":
		f.checkVariants(d)
	case "Persona":
		f.checkTraits(d)
	case "JourneyTaxonomy":
		f.checkEdges(d, d.spec.Get("transitions"), d.spec.Get("states"), "spec.states")
	case "Blueprint":
		f.checkEdges(d, d.spec.Get("topology", "edges"), d.spec.Get("topology", "nodes"), "spec.topology.nodes")
	case "Simulation":
		f.checkTimeBounds(d)
	}
}

func (f *findings) checkSum(d *document, key *yaml11.Node, what string, sum float64) {
	const tolerance = 1e-9
	if math.Abs(sum-1) > tolerance {
		f.fail(d.file, key, "adjust them so that they add up to 1", "the %s add up to %.12g, not 1", what, sum)
	}
}

func (f *findings) checkShares(d *document, parent *yaml11.Node, name string) {
	key, shares := parent.Member(name)
	sum := 0.0
	for _, share := range shares.Members() {
		sum += share.Num()
	}
	f.checkSum(d, key, "shares in "+name, sum)
}

func (f *findings) checkVariants(d *document) {
	key, variants := d.spec.Member("variants")
	sum, seen := 0.0, nameSet{}
	for variant := range variants.Items() {
		name := variant.Get("name")
		if seen[name.Str()] {
			f.fail(d.file, name, "give each variant its own name", "two variants are named %s", name)
		}
		seen[name.Str()] = true
		sum += variant.Get("weight").Num()
	}
	f.checkSum(d, key, "weights of the variants", sum)
}

func (f *findings) checkTraits(d *document) {
	for name, trait := range d.spec.Get("traits").Members() {
		if trait.Get("dist").Str() == "categorical" {
			f.checkShares(d, trait, "levels")
		}
		if low, high := trait.Get("min"), trait.Get("max"); low.IsNumber() && high.IsNumber() && yaml11.Compare(low, high) >= 0 {
			f.fail(d.file, low, "make min less than max", "the trait %s has min %s and max %s", name, low, high)
		}
	}
}

func (f *findings) checkEdges(d *document, edges, points *yaml11.Node, where string) {
	known := namesIn(points)
	for edge := range edges.Items() {
		for _, side := range [...]string{"from", "to"} {
			if end := edge.Get(side); !known[end.Str()] {
				f.fail(d.file, end, f.nearOr(end.Str(), maps.Keys(known), "add it to "+where), "%s names %s, which is not in %s", side, end, where)
			}
		}
	}
}

// checkTimeBounds wants the bounds in order as instants, and as text because the reference compares so.
func (f *findings) checkTimeBounds(d *document) {
	bounds := d.spec.Get("timeBounds")
	if bounds == nil {
		return
	}
	start, end := bounds.Get("start"), bounds.Get("end")
	from, startOK := schema.ParseInstant(start.Str())
	to, endOK := schema.ParseInstant(end.Str())
	switch {
	case !startOK || !endOK || !from.Before(to):
		f.fail(d.file, start, "make start earlier than end", "timeBounds.start %s is not before end %s", start, end)
	case start.Str() >= end.Str():
		f.fail(d.file, start, "write both in UTC, with the same number of decimals",
			"timeBounds.start %s does not sort before end %s as text, which FLUX also requires", start, end)
	}
}

func (f *findings) checkAgentPolicy(d *document) {
	key, policy := d.root.Member("agentPolicy")
	if policy == nil {
		return
	}
	models, budget := namesIn(policy.Get("allowedModels")), policy.Get("tokenBudget")
	for skill := range d.root.Get("skills").Items() {
		if model := skill.Get("model"); model != nil && !models[model.Str()] {
			f.fail(d.file, model, f.nearOr(model.Str(), maps.Keys(models), "add the model to the policy, or use one that it allows"),
				"the skill %s uses the model %s, which is not in agentPolicy.allowedModels", skill.Get("name"), model)
		}
		if own := skill.Get("tokenBudget"); own.IsNumber() && budget.IsNumber() && yaml11.Compare(own, budget) > 0 {
			f.fail(d.file, own, "lower the skill's budget, or raise the policy's",
				"the skill %s has a tokenBudget of %s, above the policy's %s", skill.Get("name"), own, budget)
		}
	}
	if budget.Num() >= 1<<53 {
		f.warn(d.file, budget, "write a budget below 2^53", "with a tokenBudget of %s, a gate will find the policy invalid and deny every call", budget)
	}
	if policy.Get("deniedUseCases") != nil && policy.Get("allowedUseCases") == nil {
		f.warn(d.file, key, "add allowedUseCases", "agentPolicy only denies use cases, so any other spelling of one is allowed")
	}
}

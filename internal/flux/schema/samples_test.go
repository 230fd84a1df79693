package schema

import (
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

type (
	published = *jsonschema.Schema
	object    = map[string]any
)

// A sampler walks a published schema. At each place it makes documents that are as small and valid
// as it can, but for one probing value there.
type sampler struct {
	samples []any
	// near holds, for each subschema, the stretches of samples that were made to probe it.
	near map[published][][2]int
	// advice returns the words with which our rules would mend a document, so they are probed too.
	advice func(document any) []string
	// examples saves working out a valid value twice.
	examples map[string]any
	mutated  map[string]bool
}

// A place is a spot in a document, with the schemas that apply there.
type place struct {
	schemas []published
	// put returns the whole document with a value at this spot.
	put func(value any) any
	// depth is how much further to go. A definition is walked whole only when it is first met.
	depth int
}

// A variant is one way to satisfy a place: what always applies, and perhaps one branch or condition.
type variant struct{ facets, extra []published }

// facetsOf follows $ref and allOf.
func facetsOf(schemas ...published) (facets []published) {
	for _, s := range schemas {
		if s != nil {
			facets = slices.Concat(facets, []published{s}, facetsOf(s.Ref), facetsOf(s.AllOf...))
		}
	}
	return facets
}

func variantsOf(schemas []published) []variant {
	common := facetsOf(schemas...)
	variants := []variant{{common, common}}
	for _, s := range common {
		var branches [][]published
		for _, branch := range slices.Concat(s.AnyOf, s.OneOf) {
			branches = append(branches, facetsOf(branch))
		}
		if s.If != nil {
			branches = append(branches, facetsOf(append([]published{s.If, s.Then}, s.If.AnyOf...)...))
		}
		for _, extra := range branches {
			variants = append(variants, variant{slices.Concat(common, extra), extra})
		}
	}
	return variants
}

func (v variant) member(name string) (schemas []published) {
	for _, s := range v.facets {
		if member := s.Properties[name]; member != nil {
			schemas = append(schemas, member)
		} else if rest, ok := s.AdditionalProperties.(published); ok {
			schemas = append(schemas, rest)
		}
	}
	return schemas
}

func (v variant) items() (schemas []published) {
	for _, s := range v.facets {
		if s.Items2020 != nil {
			schemas = append(schemas, s.Items2020)
		}
	}
	return schemas
}

// names lists the members that the variant's own part speaks of.
func (v variant) names() (names []string) {
	for _, s := range v.extra {
		names = slices.AppendSeq(append(names, s.Required...), maps.Keys(s.Properties))
		if s.Not != nil {
			names = append(names, s.Not.Required...)
		}
		if _, free := s.AdditionalProperties.(published); free {
			names = append(names, freeKey)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

const freeKey = "x-key"

func with(base object, name string, value any) object {
	changed := maps.Clone(base)
	changed[name] = value
	return changed
}

// base returns a mapping with what the variant requires.
func (g *sampler) base(v variant) object {
	base := object{}
	for _, s := range v.facets {
		if strings.HasSuffix(s.Location, "/airflowTask") {
			// Without these, the conditions for three types of task all apply at once.
			base = object{"type": "custom", "operator": "Custom", "params": object{}}
		}
	}
	for _, s := range v.facets {
		names := slices.Concat(s.Required, slices.Concat(slices.Collect(maps.Values(s.DependentRequired))...))
		for name, member := range s.Properties {
			if member.Const != nil || slices.Contains(v.extra, s) && base[name] != nil && member.Pattern == nil {
				names = append(names, name)
			}
		}
		for _, name := range names {
			base[name] = g.example(v.member(name))
		}
	}
	if base["location"] != nil && len(v.facets) == len(v.extra) {
		base["platform"] = "local" // The first platform listed has conditions of its own.
	}
	return base
}

// example returns a value that all the schemas accept, or nil.
func (g *sampler) example(schemas []published) any {
	schemas = slices.DeleteFunc(schemas, func(s published) bool { return s == nil })
	var key strings.Builder
	for _, s := range schemas {
		key.WriteString(s.Location + " ")
	}
	if known, ok := g.examples[key.String()]; ok {
		return known
	}
	var found any
	for value := range func(yield func(any) bool) { g.candidates(schemas, yield) } {
		if !slices.ContainsFunc(schemas, func(s published) bool { return s.Validate(value) != nil }) {
			found = value
			break
		}
	}
	g.examples[key.String()] = found
	return found
}

func (g *sampler) candidates(schemas []published, yield func(any) bool) {
	offer := func(values ...any) bool { return !slices.ContainsFunc(values, func(v any) bool { return !yield(v) }) }
	for _, v := range variantsOf(schemas) {
		base := g.base(v)
		if !offer(literals(v.facets)...) || !offer(base, true, 1.0, 2.0) || !offer(asValues(texts)...) {
			return
		}
		if items := v.items(); items != nil && !offer([]any{g.example(items)}) || !offer([]any{}) {
			return
		}
		for _, name := range v.names() {
			if !offer(with(base, name, g.example(v.member(name)))) {
				return
			}
		}
	}
}

// literals returns the values that the schemas spell out, and numbers on both sides of each bound.
func literals(facets []published) (values []any) {
	for _, s := range facets {
		if s.Const != nil {
			values = append(values, *s.Const)
		}
		if s.Enum != nil {
			values = append(values, s.Enum.Values...)
		}
		for _, bound := range []*big.Rat{s.Minimum, s.Maximum, s.ExclusiveMinimum} {
			if bound != nil {
				at, _ := bound.Float64()
				values = append(values, at, at-1, at+1, at-0.25, at+0.25)
			}
		}
	}
	return values
}

func asValues(strs []string) (values []any) {
	for _, s := range strs {
		values = append(values, s)
	}
	return values
}

func (g *sampler) walk(p place) {
	from := len(g.samples)
	probe := func(values ...any) {
		for _, value := range values {
			g.samples = append(g.samples, p.put(value))
		}
	}
	variants := variantsOf(p.schemas)
	if slices.ContainsFunc(variants[0].facets, func(s published) bool { return g.near[s.Ref] != nil }) && len(p.schemas) == 1 {
		p.depth = min(p.depth, 1)
	}
	probe(nil, true, -3.0, 1.5, "", "a", "Not known", []any{}, []any{1.0}, object{}, g.example(p.schemas))
	for _, v := range variants {
		if values := literals(v.extra); len(values) > 0 {
			probe(values...)
			probe(asValues(g.advice(p.put("?")))...)
		}
		probe(asValues(g.textsFor(v.extra))...)
		if items := v.items(); items != nil {
			item := g.example(items)
			if probe([]any{item, item}); p.depth > 0 {
				g.walk(place{items, func(value any) any { return p.put([]any{value}) }, p.depth - 1})
			}
		}
		if len(v.names()) > 0 {
			g.walkMembers(p, v, len(v.facets) == len(v.extra), probe)
		}
	}
	for _, v := range variants {
		for _, s := range v.extra {
			g.near[s] = append(g.near[s], [2]int{from, len(g.samples)})
			if s.PropertyNames != nil {
				g.near[s.PropertyNames] = g.near[s]
			}
		}
	}
}

func (g *sampler) walkMembers(p place, v variant, plain bool, probe func(...any)) {
	base := g.base(v)
	if example, ok := g.example(p.schemas).(object); ok && plain {
		maps.Copy(base, example)
	}
	unknown := with(base, "Unknown key", "a")
	full, least := maps.Clone(base), object{}
	for _, name := range v.names() {
		full[name] = g.example(v.member(name))
		probe(with(base, name, full[name]))
		if slices.ContainsFunc(v.facets, func(s published) bool { return slices.Contains(s.Required, name) }) {
			least[name] = base[name]
		}
	}
	probe(base, unknown, full, least)
	for _, name := range g.advice(p.put(unknown)) {
		if v.member(name) == nil {
			probe(with(base, name, "a"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(base)) {
		without := maps.Clone(base)
		delete(without, name)
		probe(with(least, name, true), without)
		for _, s := range v.member(name) {
			g.near[s] = append(g.near[s], [2]int{len(g.samples) - 2, len(g.samples)})
		}
		for _, s := range v.facets {
			for trigger := range s.DependentRequired {
				probe(with(without, trigger, g.example(v.member(trigger))))
			}
		}
	}
	for _, s := range v.extra {
		if s.PropertyNames != nil {
			for _, name := range append(g.textsFor(facetsOf(s.PropertyNames)), "", "a") {
				probe(with(base, name, g.example(v.member(name))))
			}
		}
	}
	for _, name := range v.names() {
		around := base
		for _, s := range v.facets {
			if s.If != nil && s.If.Properties == nil && slices.Equal(s.If.Required, []string{name}) {
				for _, needed := range s.Then.Required {
					around = with(around, needed, g.example(append(v.member(needed), s.Then.Properties[needed])))
				}
			}
		}
		if p.depth > 0 {
			g.walk(place{v.member(name), func(value any) any { return p.put(with(around, name, value)) }, p.depth - 1})
		}
	}
}

// textsFor returns texts for a place with a pattern, format or length. When a pattern is first met,
// they include every small edit of each text that matches it.
func (g *sampler) textsFor(facets []published) (probes []string) {
	for _, s := range facets {
		if s.MinLength != nil {
			probes = append(probes, strings.Repeat("é", *s.MinLength), strings.Repeat("é", *s.MinLength-1))
		}
		if s.Format != nil {
			probes = append(probes, "a@b", "2027-02-28T00:00:00Z", "2027-02-29T00:00:00Z")
		}
		if s.Not != nil && s.Not.Pattern != nil {
			probes = append(probes, texts...)
		}
		if s.Pattern == nil {
			continue
		}
		matching := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !s.Pattern.MatchString(text) })
		matching = matching[:min(len(matching), 3)]
		probes = slices.Concat(probes, matching, texts[:plainTexts])
		if !g.mutated[s.Pattern.String()] {
			g.mutated[s.Pattern.String()] = true
			probes = append(probes, texts...)
			for _, text := range matching {
				probes = append(probes, edits(text)...)
			}
		}
	}
	return probes
}

func edits(s string) (edited []string) {
	const characters = "aZ09_-.:/@ \n,(+\u00a0é٣"
	for i := range len(s) + 1 {
		if len(s) > 64 && i > 0 && i < len(s)-1 || i < len(s) && s[i] >= 0x80 {
			continue
		}
		rest := s[min(i+1, len(s)):]
		edited = append(edited, s[:i]+rest)
		for _, c := range characters {
			if edited = append(edited, s[:i]+string(c)+rest); i == 0 || i == len(s) {
				edited = append(edited, s[:i]+string(c)+s[i:])
			}
		}
	}
	return edited
}

// plainTexts is how many of the first texts are tried against every pattern, wherever it is used.
const plainTexts = 4

// texts holds a match for every published pattern, and values near the ends of their repetitions.
var texts = []string{
	"ab", "A_b", "a.b-c", "a_b", "EUR", "x-a.b", "a.b/10", "a.b", "m@^1.2.3", "~0.7", "10.0.3", "1.0.0-rc.1+b7",
	"2028-02-29T23:59:59.5+23:59", "2027-12-31t00:00:00z", "2027-06-30T23:59:60Z", "2027-01-01T00:00:00+24:00",
	"P1Y2M3W4DT5H6M7S", "P90D", "PT", "P", "99.95%", "100.0%",
	"https://h/p?q", "s+3://b", "https://h/${x}", "a${b", " env:a", "a\x7f",
	"sha256:" + strings.Repeat("0f", 32), "sha256:" + strings.Repeat("0F", 32),
	" Decimal ( 18, 'a-\"' ) ", "timestamp without  time zone", "DOUBLE\tPRECISION", "timestamp with time zone(3)",
	"arn:aws-cn:iam::1:role/r", "user:u", "group:g", "serviceAccount:s", "domain:d",
	"alias/a_b", "arn:aws-cn:kms:r-1:123456789012:key/k", "arn:aws:kms:r:123456789012:alias/k", "projects/p.:/locations/l/keyRings/R/cryptoKeys/K",
	"alias/" + strings.Repeat("a", 250), "alias/" + strings.Repeat("a", 251),
	"dbt-a_b", "FluidExecuteOperator", "MyBashOperator", "PythonOperator",
	"K_" + strings.Repeat("a", 19) + "1_K", strings.Repeat("a", 18) + "1",
	strings.Repeat("a", 63), strings.Repeat("a", 64), strings.Repeat("A", 128), strings.Repeat("A", 129),
}

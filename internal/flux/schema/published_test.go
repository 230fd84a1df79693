package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/internal/testenv"
	plaintext "github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// A comparison sets our statement of one version beside the published schema.
type comparison struct {
	t      *testing.T
	ours   *Schema
	theirs published
	raw    any
	// verdicts holds those of the samples compared so far, by their JSON.
	verdicts map[string]bool
}

func compare(t *testing.T, family Family, version string, file []byte) comparison {
	t.Helper()
	if testing.Short() {
		t.Skip("compares tens of thousands of samples")
	}
	raw, err := jsonschema.UnmarshalJSON(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := compile(family.FileName(version), raw)
	if err != nil {
		t.Fatal(err)
	}
	ours, _ := Find(family, version, nil)
	return comparison{t, ours, theirs, raw, map[string]bool{}}
}

func (c comparison) marshal(document any) []byte {
	data, err := json.Marshal(document)
	if err != nil {
		c.t.Fatal(err)
	}
	return plaintext.ASCIIJSON(data)
}

func (c comparison) ourErrors(data []byte) []reason.Finding {
	file := yaml11.Load("sample", data, new(yaml11.Budget))
	if len(file.Errors) > 0 {
		c.t.Fatalf("%s: %v", data, file.Errors)
	}
	errs, _ := c.ours.Check("sample", &append(file.Documents, yaml11.Node{})[0])
	return errs
}

// agree fails the test for each sample on which the verdicts differ, and returns the verdicts.
func (c comparison) agree(samples []any) (valid []bool) {
	differences := 0
	for _, sample := range samples {
		data := c.marshal(sample)
		if verdict, compared := c.verdicts[string(data)]; compared {
			valid = append(valid, verdict)
			continue
		}
		ours, theirs := c.ourErrors(data), c.theirs.Validate(sample)
		valid, c.verdicts[string(data)] = append(valid, theirs == nil), theirs == nil
		if (len(ours) == 0) != (theirs == nil) {
			c.t.Errorf("%s\nours: %v\npublished: %v", data, ours, theirs)
			if differences++; differences == 5 {
				c.t.FailNow()
			}
		}
	}
	return valid
}

// agreeEverywhere compares verdicts on samples made from the published schema. Then it proves
// that they reach every constraint: with any one taken out, some sample's verdict must change.
func (c comparison) agreeEverywhere() []any {
	g := &sampler{near: map[published][][2]int{}, examples: map[string]any{}, mutated: map[string]bool{}}
	g.advice = func(document any) (words []string) {
		for _, finding := range c.ourErrors(c.marshal(document)) {
			words = append(words, strings.Fields(strings.ReplaceAll(finding.Fix, ",", ""))...)
		}
		return words
	}
	g.walk(place{[]published{c.theirs}, func(value any) any { return value }, 100})
	valid := c.agree(g.samples)

	changes := func(from, to int, onlyValid bool) bool {
		for i := from; i < to; i++ {
			if (valid[i] || !onlyValid) && (c.theirs.Validate(g.samples[i]) == nil) != valid[i] {
				return true
			}
		}
		return false
	}

	reached, implied := 0, 0
	subschemas := subschemasOf(c.theirs, map[published]bool{})
	for _, s := range subschemas {
		for name, remove := range constraintsOf(s) {
			name = pointerTo(s) + " " + name
			if isImplied(s, name) {
				implied++
				continue
			}
			whole := *s
			remove(s)
			noticed := slices.ContainsFunc(g.near[s], func(stretch [2]int) bool { return changes(stretch[0], stretch[1], false) }) ||
				changes(0, len(valid), true) // A wider condition spoils valid samples elsewhere.
			if *s = whole; noticed {
				reached++
			} else {
				c.t.Errorf("no sample depends on %s", name)
			}
		}
	}
	c.checkKeywords(subschemas)
	c.t.Logf("%d samples reach %d constraints; %d more follow from others", len(c.verdicts), reached, implied)
	return g.samples
}

func pointerTo(s published) string {
	_, pointer, _ := strings.Cut(s.Location, "#")
	return "#" + pointer
}

func subschemasOf(s published, seen map[published]bool) []published {
	if s == nil || seen[s] {
		return nil
	}
	seen[s] = true
	rest, _ := s.AdditionalProperties.(published)
	all := []published{s}
	for _, child := range slices.Concat(
		[]published{s.Ref, s.If, s.Then, s.Not, s.Items2020, s.PropertyNames, rest},
		s.AllOf, s.AnyOf, s.OneOf, slices.Collect(maps.Values(s.Properties)),
	) {
		all = append(all, subschemasOf(child, seen)...)
	}
	return all
}

// constraintsOf returns, for each constraint that a subschema states, a way to take it out.
func constraintsOf(s published) map[string]func(published) {
	all := map[string]func(published){}
	add := func(stated bool, name string, remove func(published)) {
		if stated {
			all[name] = remove
		}
	}
	add(s.Types != nil, "type", func(s published) { s.Types = nil })
	add(s.Const != nil, "const", func(s published) { s.Const = nil })
	add(s.Enum != nil, "enum", func(s published) { s.Enum = nil })
	add(s.Pattern != nil, "pattern", func(s published) { s.Pattern = nil })
	add(s.Format != nil && s.Format.Name != "uri", "format", func(s published) { s.Format = nil })
	add(s.MinLength != nil, "minLength", func(s published) { s.MinLength = nil })
	add(s.Minimum != nil, "minimum", func(s published) { s.Minimum = nil })
	add(s.Maximum != nil, "maximum", func(s published) { s.Maximum = nil })
	add(s.ExclusiveMinimum != nil, "exclusiveMinimum", func(s published) { s.ExclusiveMinimum = nil })
	add(s.MinItems != nil, "minItems", func(s published) { s.MinItems = nil })
	add(s.UniqueItems, "uniqueItems", func(s published) { s.UniqueItems = false })
	add(s.MinProperties != nil, "minProperties", func(s published) { s.MinProperties = nil })
	add(s.AdditionalProperties == false, "additionalProperties", func(s published) { s.AdditionalProperties = nil })
	add(s.DependentRequired != nil, "dependentRequired", func(s published) { s.DependentRequired = nil })
	add(s.Not != nil, "not", func(s published) { s.Not = nil })
	for i, name := range s.Required {
		add(true, "required "+name, func(s published) { s.Required = without(s.Required, i) })
	}
	for i := range s.AnyOf {
		add(true, fmt.Sprint("anyOf ", i), func(s published) { s.AnyOf = without(s.AnyOf, i) })
	}
	for i := range s.OneOf {
		add(true, fmt.Sprint("oneOf ", i), func(s published) { s.OneOf = without(s.OneOf, i) })
	}
	for i := 0; s.Enum != nil && i < len(s.Enum.Values); i++ {
		add(true, fmt.Sprint("enum ", s.Enum.Values[i]), func(s published) {
			fewer := *s.Enum
			fewer.Values = without(fewer.Values, i)
			s.Enum = &fewer
		})
	}
	return all
}

func without[T any](list []T, i int) []T { return slices.Delete(slices.Clone(list), i, i+1) }

// checkKeywords fails if a subschema has a keyword that the proof above does not know.
func (c comparison) checkKeywords(subschemas []published) {
	known := strings.Fields(`type const enum pattern format minLength minimum maximum exclusiveMinimum minItems uniqueItems
		minProperties additionalProperties dependentRequired not required anyOf oneOf allOf if then items properties propertyNames $ref
		$schema $id $defs $comment title description examples default deprecated errorMessage`)
	for _, s := range subschemas {
		at := c.raw
		for _, token := range strings.Split(pointerTo(s), "/")[1:] {
			if list, ok := at.([]any); ok {
				var i int
				_, _ = fmt.Sscan(token, &i)
				at = list[i]
			} else {
				at = at.(object)[token]
			}
		}
		for keyword := range at.(object) {
			if !slices.Contains(known, keyword) {
				c.t.Errorf("%s has the keyword %s", s.Location, keyword)
			}
		}
	}
}

// isImplied reports whether a constraint can decide no verdict, because others say the same.
func isImplied(s published, name string) bool {
	return strings.HasSuffix(name, " type") && (s.Enum != nil || s.Const != nil) || impliedConstraints.MatchString(name)
}

var impliedConstraints = regexp.MustCompile(strings.Join([]string{
	// A condition requires a member that the mapping requires anyway.
	`^#/allOf/\d+/if required kind$`, `/binding/allOf/\d/if required platform$`, `/catalogAuth/allOf/\d/if required type$`,
	// The pattern beside this list matches each name in it. The names are probed all the same.
	`/column/properties/type( anyOf 0$|/anyOf/0 enum )`,
	// The type is stated twice.
	`/then/properties/principals/.*/items type$`, `/\w+Pattern type$`, `/allOf/\d/if type$`, `/then/properties/params type$`,
	// This condition has no consequence.
	`/airflowTask/allOf/0/if`,
	// Only text can fail to match a pattern, which "not" demands here.
	`/catalogAuth/properties/\w+ type$`,
}, "|"))

func TestFluxAgreesWithPublishedSchemas(t *testing.T) {
	t.Parallel()
	file := testenv.ReadShared(t, "published/flux/schema/flux-schema-0.5.5.json")
	samples := compare(t, Flux, NewestFlux, file).agreeEverywhere()

	// The older files are the newest with two lists cut short, so only samples of those lists can differ.
	samples = slices.DeleteFunc(samples, func(sample any) bool {
		document, _ := sample.(object)
		return document["kind"] != "Simulation" && document["fluxVersion"] == "0.3.0"
	})
	for version, highestPin := range map[string]string{"0.5.0": "0.7.5", "0.5.1": "0.7.6", "0.5.2": "0.7.7", "0.5.3": "0.7.7", "0.5.4": "0.7.7"} {
		older := compare(t, Flux, version, file)
		for _, s := range subschemasOf(older.theirs, map[published]bool{}) {
			for suffix, last := range map[string]string{"#/properties/fluxVersion": version, "/fluidVersion/anyOf/0": highestPin} {
				if strings.HasSuffix(s.Location, suffix) {
					s.Enum.Values = s.Enum.Values[:slices.Index(s.Enum.Values, any(last))+1]
				}
			}
		}
		older.agree(samples)
	}
}

func TestFluidAgreesWithPublishedSchemas(t *testing.T) {
	t.Parallel()
	var newest []any
	for _, version := range slices.Backward(FluidReleases()) {
		t.Run(version, func(t *testing.T) {
			c := compare(t, Fluid, version, testenv.ReadShared(t, "published/flux/fluid/"+Fluid.FileName(version)))
			// A contract is checked against the schema of its own version, so no other can be met there.
			own := c.theirs.Properties["fluidVersion"]
			*own = jsonschema.Schema{DraftVersion: own.DraftVersion, Location: own.Location, Const: new(any(version))}
			if newest == nil {
				newest = c.agreeEverywhere()
				return
			}
			t.Parallel()
			c.agreeEverywhere()
			// What came later must not be known here.
			var relabelled []any
			for _, sample := range newest {
				if document, ok := sample.(object); ok {
					relabelled = append(relabelled, with(document, "fluidVersion", version))
				}
			}
			c.agree(relabelled)
		})
	}
}

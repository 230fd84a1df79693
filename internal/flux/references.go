package flux

import (
	"iter"
	"maps"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// A reference is a place in a spec that names another document. In its path, "[]" stands for each
// item of a list and "{}" for each key of a mapping. An empty kind admits any.
type reference struct{ path, kind string }

func referencesOf(kind string) []reference {
	switch kind {
	case "Offer":
		return []reference{{"catalogRef", "Catalog"}}
	case "Playback":
		return []reference{{"worldRef", "World"}, {"personaMapping.[].mapToPersona", "Persona"}}
	case "Journey":
		return []reference{
			{"trigger.signalRef", "Signal"}, {"intervention.treatmentRef", "Treatment"},
			{"taxonomyRef", "JourneyTaxonomy"}, {"personaReactions.{}", "Persona"},
		}
	case "Detector":
		return []reference{{"pattern.[].signalRef", "Signal"}}
	case "Campaign":
		return []reference{{"treatmentRef", "Treatment"}, {"segmentRef", "Segment"}, {"channelRef", "Channel"}, {"consentRef", "ConsentProfile"}}
	case "Experiment":
		return []reference{{"variants.[].treatmentRef", "Treatment"}}
	case "Module":
		return []reference{{"resources.[]", ""}}
	case "VerticalPack":
		return []reference{{"modules.[]", "Module"}}
	case "Blueprint":
		return []reference{{"topology.nodes.[]", ""}}
	case "Simulation":
		return []reference{
			{"worldRef", "World"}, {"personaRefs.[]", "Persona"}, {"segmentRefs.[]", "Segment"}, {"signalRefs.[]", "Signal"},
			{"campaignRefs.[]", "Campaign"}, {"experimentRefs.[]", "Experiment"}, {"moduleRefs.[]", "Module"},
		}
	}
	return nil
}

// visit calls found with each value that a reference's path leads to.
func visit(n *yaml11.Node, path string, found func(*yaml11.Node)) {
	switch next, rest, _ := strings.Cut(path, "."); {
	case n == nil:
	case next == "":
		found(n)
	case next == "[]":
		for item := range n.Items() {
			visit(item, rest, found)
		}
	case next == "{}":
		for key := range n.Members() {
			found(key)
		}
	default:
		visit(n.Get(next), rest, found)
	}
}

func (b *bundle) checkReferences() {
	for _, d := range b.documents {
		for _, ref := range referencesOf(d.kind) {
			visit(d.spec, ref.path, func(value *yaml11.Node) { b.checkReference(d, ref, value) })
		}
	}
}

func (b *bundle) checkReference(d *document, ref reference, value *yaml11.Node) {
	id, _, _ := strings.Cut(value.Str(), "@")
	target := b.byID[id]
	if target != nil && (ref.kind == "" || target.kind == ref.kind) || target == nil && b.broken[id] {
		return
	}
	place := "spec." + strings.ReplaceAll(strings.TrimSuffix(strings.TrimSuffix(ref.path, ".[]"), ".{}"), ".[]", "[]")
	wanted := "FLUX document"
	if ref.kind != "" {
		wanted = ref.kind
	}
	switch {
	case target != nil:
		b.fail(d.file, value, "name the id of a document of kind "+wanted, "%s names %s, whose kind is %s, not %s", place, value, target.kind, wanted)
	case b.contracts[id] != nil:
		b.fail(d.file, value, "name a contract only in a Simulation's emits", "%s names %s, which is a FLUID contract, not a FLUX document", place, value)
	default:
		b.fail(d.file, value, b.nearOr(id, b.idsOf(ref.kind), "correct the id, or add the document to the bundle's top folder"),
			"%s names %s, but no %s has that id", place, value, wanted)
	}
}

func (b *bundle) idsOf(kind string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, d := range b.documents {
			if (kind == "" || d.kind == kind) && !yield(d.id) {
				return
			}
		}
	}
}

// ofKind yields the documents of one kind, in load order.
func (b *bundle) ofKind(kind string) iter.Seq[*document] {
	return func(yield func(*document) bool) {
		for _, d := range b.documents {
			if d.kind == kind && !yield(d) {
				return
			}
		}
	}
}

// checkJourneys holds each reaction to the states of its journey's taxonomy.
func (b *bundle) checkJourneys() {
	states := map[string]nameSet{}
	for taxonomy := range b.ofKind("JourneyTaxonomy") {
		states[taxonomy.id] = namesIn(taxonomy.spec.Get("states"))
	}
	for journey := range b.ofKind("Journey") {
		taxonomy := journey.spec.Get("taxonomyRef")
		known := states[taxonomy.Str()]
		for _, reaction := range journey.spec.Get("personaReactions").Members() {
			if next := reaction.Get("nextState"); known != nil && next != nil && !known[next.Str()] {
				b.fail(journey.file, next, b.nearOr(next.Str(), maps.Keys(known), "use one of its states, or add this one to it"),
					"nextState %s is not a state of the taxonomy %s", next, taxonomy)
			}
		}
	}
}

package flux

import (
	"maps"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// checkMeasures wants each semanticRef to name a measure that some Module binds.
func (b *bundle) checkMeasures() {
	measures, models := nameSet{}, nameSet{}
	for module := range b.ofKind("Module") {
		for bind := range module.spec.Get("binds").Items() {
			if bind.Get("port").Str() == "ossie-model" {
				models[bind.Get("config", "model").Str()] = true
				b.gatherMeasures(module, bind.Get("config", "measures"), measures)
			}
		}
	}
	for experiment := range b.ofKind("Experiment") {
		visit(experiment.spec, "metrics.[].semanticRef", func(ref *yaml11.Node) {
			switch model, measure, _ := strings.Cut(ref.Str(), "/"); {
			case !measures[measure] && b.partial:
			case len(models) == 0:
				b.fail(experiment.file, ref, "add a bind with port ossie-model and config.measures to a Module",
					"semanticRef %s needs a semantic model, but no Module binds one", ref)
			case !measures[measure]:
				b.fail(experiment.file, ref, b.nearOr(measure, maps.Keys(measures), "add it to config.measures of an ossie-model bind"),
					"semanticRef %s names a measure that no Module binds", ref)
			case !models[model] && !models[""]:
				b.warn(experiment.file, ref, b.nearOr(model, maps.Keys(models), "use the config.model of the bind that has the measure"),
					"semanticRef %s names a model that no Module binds; FLUX checks only the measure", ref)
			}
		})
	}
}

func (b *bundle) gatherMeasures(module *document, listed *yaml11.Node, into nameSet) {
	add := func(name *yaml11.Node) {
		if name.Kind() == yaml11.String {
			into[name.Text] = true
		}
	}
	for item := range listed.Items() {
		add(item)
		add(item.Get("name"))
	}
	for key := range listed.Members() {
		add(key)
	}
	if listed.Kind() == yaml11.String {
		b.warn(module.file, listed, "write a list of names", "config.measures is text, so FLUX takes each of its characters for a measure")
		for _, character := range listed.Text {
			into[string(character)] = true
		}
	}
}

package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// fluxRelease states the FLUX schema 0.5.N. Releases differ only in the versions that they know.
type fluxRelease int

const newestFlux fluxRelease = 5

func (r fluxRelease) documentVersions() []string {
	versions := []string{"0.3.0", "0.4.0", "0.4.1"}
	for patch := range r + 1 {
		versions = append(versions, fmt.Sprintf("0.5.%d", patch))
	}
	return versions
}

// fluidPins are the FLUID versions that an emit may name exactly.
func (r fluxRelease) fluidPins() string {
	return "0.7.3 0.7.4 0.7.5" + [...]string{"", " 0.7.6", " 0.7.6 0.7.7"}[min(r, 2)]
}

func (r fluxRelease) document() rule {
	specs := r.specs()
	names := some(setOf(filled))
	namespace := like(`a namespace like com.example.tool/1 or x-name`, `[a-z0-9-]+(\.[a-z0-9-]+)+/[1-9]\d*|`+privateName)
	return closed(members{
		"fluxVersion!": r.fluxVersion(),
		"kind!":        oneOf(strings.Join(slices.Sorted(maps.Keys(specs)), " ")),
		"id!":          identifier,
		"name!":        filled,
		"spec!":        anything, // Checked by kind, below.
		"version":      like("a version like 1.4.0", `\d+\.\d+\.\d+`),
		"description":  text,
		"tags":         setOf(filled),
		"labels":       mapOf(text),
		"extensions":   some(keyed(ifText(namespace), anyMapping)),
		"metadata!": closed(members{
			"owner!":      closed(members{"team!": filled, "email": textOfAtLeast(3), "slack": text, "oncall": text}),
			"createdAt":   timestamp,
			"annotations": mapOf(text),
		}),
		"agentPolicy": closed(members{
			"allowedModels!": names, "tokenBudget!": integerFrom(1),
			"allowedUseCases": names, "deniedUseCases": names, "purposeLimitation": boolean,
		}),
		"skills": some(listOf(closed(members{
			"name!": identifier, "skillRef!": filled, "purpose!": filled, "model": filled, "tokenBudget": integerFrom(1),
		}))),
	}, when(has("skills"), needs("agentPolicy")), func(c *checker, n *yaml11.Node) {
		if spec := specs[n.Get("kind").Str()]; spec != nil {
			member("spec", spec)(c, n)
		}
	})
}

func (r fluxRelease) fluxVersion() rule {
	known := r.documentVersions()
	return func(c *checker, n *yaml11.Node) {
		if c.expect(n, yaml11.String) && !slices.Contains(known, n.Text) {
			c.fail(n, "write one of "+strings.Join(known, ", ")+"; for a later release, give its published schema with --schemas DIR",
				"cannot be %s under the FLUX schema 0.5.%d", n, r)
		}
	}
}

const (
	privateName  = `x-[a-z][a-z0-9_.-]*`
	shortVersion = `\d+\.\d+(\.\d+)?`
)

func sha256Digest() rule { return like("sha256: and 64 lower-case hex digits", `sha256:[0-9a-f]{64}`) }

// specs gives the rule for the spec of each kind.
func (r fluxRelease) specs() members {
	var (
		ref         = identifier
		refs        = some(setOf(ref))
		names       = some(setOf(filled))
		places      = some(setOf(textOfAtLeast(2)))
		shares      = some(mapOf(fraction))
		edges       = some(listOf(closed(members{"from!": filled, "to!": filled})))
		sovereignty = closed(members{"allowedZones!": places, "enforcement": oneOf("block audit")})
		url         = like("a URL like kafka://topic, with no spaces", `[a-z][a-z0-9+.-]*://[^`+spaces+`]+`)
		digest      = sha256Digest()
		modules     = some(setOf(versionedRef()))
	)
	return members{
		"World": closed(members{
			"seed!":       integer,
			"population!": closed(members{"size!": integerFrom(1), "lifecycleMix!": shares, "markets": names}),
			"vertical":    filled, "sovereignty": sovereignty, "temperature": shares,
		}),
		"Persona": some(closed(members{
			"demographics":  mapOf(simpleValue),
			"traits":        some(mapOf(trait())),
			"agenticPrompt": some(listOf(filled)),
			"worldview": some(closed(members{
				"riskTolerance": oneOf("low medium high"), "trustInInstitutions": fraction, "trendFollowing": fraction,
			})),
		})),
		"Segment": closed(members{"query!": filled, "queryLanguage": oneOf("flux-expr/1")}),
		"Catalog": closed(members{
			"items!": some(listOf(closed(members{"sku!": filled, "name!": filled, "attributes": mapOf(simpleValue)}))),
		}),
		"Offer": closed(members{
			"catalogRef!": ref,
			"pricing!":    closed(members{"amount!": numberIn(0, unbounded), "currency!": like("three capitals, like EUR", `[A-Z]{3}`)}),
		}),
		"Channel": closed(members{
			"type!":              oneOfOr("sms email push api_gateway in_app", "a name of your own after x-", matches(privateName)),
			"rateLimitPerSecond": integerFrom(1),
		}),
		"ConsentProfile": some(closed(members{
			"allowedJurisdictions": places, "requiresExplicitOptIn": boolean, "allowedUseCases": names, "deniedUseCases": names,
		})),
		"Playback": closed(members{
			"worldRef!":       ref,
			"sourceStream!":   url,
			"personaMapping!": some(listOf(closed(members{"behaviorPattern!": filled, "mapToPersona!": ref}))),
			"calibration": closed(members{
				"targets!": some(setOf(oneOf("population.size population.lifecycleMix eventRates channelReach"))),
				"window":   filled, "method": filled,
			}),
			"drift": closed(members{"metric!": oneOf("psi kl ks"), "threshold!": aboveZero, "onBreach": oneOf("warn fail")}),
			"scorecard": closed(members{
				"grade!": oneOf("A B C D E F"), "credibility!": fraction, "intervalCoverage": fraction,
				"backtestWindow": like("a period in one unit, like P90D", `P\d+[DWMY]`),
			}),
		}),
		"Journey": closed(members{
			"trigger!":         closed(members{"signalRef!": ref, "condition": filled}),
			"intervention":     closed(members{"treatmentRef!": ref, "action": filled}),
			"taxonomyRef":      ref,
			"personaReactions": some(keyed(ref, closed(members{"successProbability!": fraction, "outcome": filled, "nextState": filled}))),
		}),
		"JourneyTaxonomy": closed(members{"states!": names, "transitions!": edges}),
		"Signal": closed(members{
			"source!":  filled,
			"type!":    like(`words joined by ".", "_" or "-", like org.example.loan.due`, `[[:alnum:]]+([._-][[:alnum:]]+)*`),
			"envelope": oneOf("cloudevents/1.0"), "dataschema": url,
		}),
		"Detector": closed(members{
			"timeWindowMs!": integerFrom(1),
			"pattern!":      some(listOf(closed(members{"signalRef!": ref, "predicate": filled}))),
		}),
		"Treatment": closed(members{
			"actionType!":     like("a lower-case name like send_reminder", `[a-z][a-z0-9_]*`),
			"payloadTemplate": anyMapping,
		}),
		"Campaign": closed(members{"treatmentRef!": ref, "segmentRef!": ref, "channelRef!": ref, "consentRef!": ref}),
		"Experiment": closed(members{
			"variants!":  some(listOf(closed(members{"name!": filled, "weight!": fraction, "treatmentRef!": ref, "isControl": boolean}))),
			"assignment": closed(members{"method!": oneOf("largest_remainder"), "seed": integer}),
			"metrics": some(listOf(closed(members{
				"name!": filled, "ossieRef": filled,
				"semanticRef": like("model/measure, in lower case", `[a-z0-9-]+(\.[a-z0-9-]+)*/[a-z0-9_.-]+`),
			}))),
		}),
		"Module": closed(members{
			"resources!": refs,
			"binds":      some(listOf(closed(members{"port!": oneOf("event-envelope fluid-contract ossie-model binding-port"), "config": anyMapping}))),
		}),
		"VerticalPack": closed(members{"industry!": filled, "modules!": modules}),
		"Blueprint":    closed(members{"topology!": closed(members{"nodes!": refs, "edges": edges})}),
		"Simulation": closed(members{
			"worldRef!": ref,
			"emits!": some(setOf(closed(members{
				"productRef!": ref, "exposeId!": filled, "minCredibility": fraction,
				"fluidVersion!": oneOfOr(r.fluidPins(), "a range like ^0.7.3", matches(`[~^]`+shortVersion)),
				"provenance":    some(closed(members{"contractDigest": digest, "outputDigest": digest})),
			}))),
			"fidelity":    oneOf("deterministic stochastic agentic"),
			"seed":        integer,
			"sweep":       closed(members{"runs!": integerFrom(2), "baseSeed": integer}),
			"golden":      closed(members{"baselineDigest!": digest}),
			"sovereignty": sovereignty,
			"timeBounds":  closed(members{"start!": timestamp, "end!": timestamp}),
			"personaRefs": refs, "segmentRefs": refs, "signalRefs": refs, "campaignRefs": refs, "experimentRefs": refs,
			"moduleRefs": modules,
		}),
	}
}

func versionedRef() rule {
	isRange := matches(`[~^]?` + shortVersion)
	return form("an id, or id@range like billing@^2.1", func(s string) bool {
		id, versions, versioned := strings.Cut(s, "@")
		return isIdentifier(id) && (!versioned || isRange(versions))
	})
}

func simpleValue(c *checker, n *yaml11.Node) {
	if !n.IsScalar() {
		c.wrongType(n, yaml11.String, "text, a number or a boolean")
	}
}

// trait is a fraction, or a distribution of either shape.
func trait() rule {
	categorical := closed(members{"dist!": anything, "levels!": some(mapOf(fraction))})
	normal := closed(members{"dist!": anything, "mean!": number, "stddev!": numberIn(0, unbounded), "min": number, "max": number})
	unknown := open(members{"dist!": oneOf("categorical normal")})
	return func(c *checker, n *yaml11.Node) {
		switch dist := n.Get("dist").Str(); {
		case n.Kind() != yaml11.Mapping:
			fraction(c, n)
		case dist == "categorical":
			categorical(c, n)
		case dist == "normal":
			normal(c, n)
		default:
			unknown(c, n)
		}
	}
}

package verifier

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxAgentPolicyBytes is the largest agent policy, or file of FLUX documents, that is read on its own.
const MaxAgentPolicyBytes = 8 << 20

// An AgentPolicy is a FLUX agentPolicy and where it came from. If the source held no valid one, it
// denies every call and its Err method says why.
type AgentPolicy struct {
	*agentgate.Policy
	// File and Line are its place. Inside an archive, File is relative to the bundle.
	File string
	Line int
	// Archive is the digest of the archive that held it, or zero.
	Archive predicate.Digest
}

// Err returns why the policy denies every call, with its place, or nil if it is valid.
func (p *AgentPolicy) Err() error {
	fault := reason.Of(p.Policy.Err())
	if fault == nil {
		return nil
	}
	return reason.Refuse(fault.Code, "every call is denied: %s", reason.Finding{File: p.File, Line: p.Line, Message: fault.Message})
}

// Warnings lists the policy's warnings, with its place.
func (p *AgentPolicy) Warnings() []reason.Finding {
	warnings := p.Policy.Warnings()
	for i := range warnings {
		warnings[i].File, warnings[i].Line = p.File, p.Line
	}
	return warnings
}

// An AgentPolicyChoice picks a policy from FLUX documents.
type AgentPolicyChoice struct {
	// ID is the document's id. It is needed when several documents have an agentPolicy.
	ID string
	// Skill is the name of the document's skill that the calls go through, if any.
	Skill string
}

// ParseAgentPolicy reads a file that holds only an agentPolicy, as JSON or in FLUX's YAML.
func ParseAgentPolicy(name string, data []byte) *AgentPolicy {
	data, err := text.Decode(data)
	if err != nil {
		return invalidAgentPolicy(name, 0, "%v", err)
	}
	// FLUX's YAML is no superset of JSON: it refuses tabs, and takes 1e3 for text.
	if jsontext.Value(data).IsValid() {
		return &AgentPolicy{Policy: agentgate.Load(data, nil), File: name}
	}
	documents, invalid := loadDocuments(name, data)
	switch {
	case invalid != nil:
		return invalid
	case len(documents) != 1:
		return invalidAgentPolicy(name, 0, "the file holds %s, and an agent policy is one", text.Count(len(documents), "YAML document"))
	case documents[0].Get("fluxVersion") != nil:
		return invalidAgentPolicy(name, 0, "the file is a whole FLUX document, not an agent policy alone")
	}
	return &AgentPolicy{Policy: agentgate.Load(documents[0].JSON(), nil), File: name}
}

// AgentPolicyOfDocument reads the agentPolicy of a FLUX document. The rest of the document is not
// validated. The only error is a choice that leaves more than one policy.
func AgentPolicyOfDocument(name string, data []byte, choice AgentPolicyChoice) (*AgentPolicy, error) {
	data, err := text.Decode(data)
	if err != nil {
		return invalidAgentPolicy(name, 0, "%v", err), nil
	}
	return chooseAgentPolicy(name, map[string][]byte{name: data}, choice)
}

// AgentPolicy is [AgentPolicyOfDocument] for the bundle's file at path or, if path is empty, for all
// its FLUX documents. The policy is only as trustworthy as the check that gave b.
func (b *Bundle) AgentPolicy(path string, choice AgentPolicyChoice) (*AgentPolicy, error) {
	files := maps.Clone(b.Documents)
	maps.DeleteFunc(files, func(name string, _ []byte) bool {
		isFLUX := strings.HasSuffix(name, ".flux.yml") || strings.HasSuffix(name, ".flux.yaml")
		return !isFLUX || (path != "" && name != path)
	})
	if len(files) == 0 {
		return nil, reason.Misuse("the bundle %s has no FLUX document at %q", b.Name, path).
			WithHint("give the path inside the bundle, or leave it out")
	}
	p, err := chooseAgentPolicy(cmp.Or(path, b.Name), files, choice)
	if err == nil {
		p.Archive = b.ArchiveDigest
	}
	return p, err
}

func chooseAgentPolicy(source string, files map[string][]byte, choice AgentPolicyChoice) (*AgentPolicy, error) {
	var chosen *AgentPolicy
	var ids []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		documents, invalid := loadDocuments(name, files[name])
		if invalid != nil {
			return invalid, nil
		}
		for i := range documents {
			document := &documents[i]
			if id := document.Get("id").Str(); document.Get("agentPolicy") != nil && (choice.ID == "" || choice.ID == id) {
				chosen, ids = bindAgentPolicy(name, document, choice.Skill), append(ids, id)
			}
		}
	}
	switch {
	case len(ids) > 1:
		return nil, reason.Misuse("%d documents in %s have an agentPolicy", len(ids), source).
			WithHint("choose one by its id: %.80q", ids[:min(len(ids), 20)])
	case chosen != nil:
		return chosen, nil
	case choice.ID != "":
		return invalidAgentPolicy(source, 0, "no document with the id %.80q has an agentPolicy", choice.ID), nil
	}
	return invalidAgentPolicy(source, 0, "no document has an agentPolicy"), nil
}

func bindAgentPolicy(file string, document *yaml11.Node, skillName string) *AgentPolicy {
	key, policy := document.Member("agentPolicy")
	var skill []byte
	var names []string
	for candidate := range document.Get("skills").Items() {
		name := candidate.Get("name").Str()
		if names = append(names, name); skillName == "" || name != skillName {
			continue
		}
		if skill != nil {
			return invalidAgentPolicy(file, candidate.Line(), "two skills are named %.80q", name)
		}
		skill = candidate.JSON()
	}
	if skill == nil && skillName != "" {
		return invalidAgentPolicy(file, key.Line(), "the document has no skill %.80q, only %.80q", skillName, names[:min(len(names), 20)])
	}
	return &AgentPolicy{Policy: agentgate.Load(policy.JSON(), skill), File: file, Line: key.Line()}
}

func loadDocuments(name string, data []byte) (documents []yaml11.Node, invalid *AgentPolicy) {
	file := yaml11.Load(name, data, new(yaml11.Budget))
	if len(file.Errors) > 0 {
		return nil, invalidAgentPolicy(name, file.Errors[0].Line, "the YAML is not valid: %s", file.Errors[0].Message)
	}
	return file.Documents, nil
}

func invalidAgentPolicy(file string, line int, format string, args ...any) *AgentPolicy {
	return &AgentPolicy{Policy: agentgate.Invalid(fmt.Sprintf(format, args...)), File: file, Line: line}
}

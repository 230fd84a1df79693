package agentgate

import "fmt"

// Decide answers one request under a policy and a skill, all as JSON. An empty or null skill is none.
func Decide(policy, skill, request []byte) Decision {
	p, _ := read(policy, skill)
	return p.Decide(request)
}

// Decide answers a request, which is a JSON object with the members of a [Call]. Others are ignored.
func (p *Policy) Decide(request []byte) Decision {
	call, echo, problem := readRequest(request)
	d := Decision{PolicyDigest: p.digest, Request: echo, Call: call}
	if p.skill != nil {
		d.Skill = new(*p.skill)
	}
	switch {
	case p.problem != "":
		d.Code, d.Reason = InvalidPolicy, p.problem
	case problem != "":
		d.Code, d.Reason = InvalidRequest, "the request "+problem
	default:
		d.Code = p.judge(call)
		d.Allow, d.Reason, d.EffectiveBudget = d.Code == Allowed, p.explain(d.Code, call), new(p.budget)
		if d.Allow && p.allowedUses == nil {
			d.Warning = p.deniedLookalike(call.UseCase)
		}
	}
	return d
}

// Check gives the code that [Policy.Decide] would, for a call that is already a Go value.
func (p *Policy) Check(call Call) Code {
	switch {
	case p.problem != "":
		return InvalidPolicy
	case call.problem() != "":
		return InvalidRequest
	}
	return p.judge(call)
}

func (p *Policy) judge(call Call) Code {
	useCase := normalise(call.UseCase)
	switch {
	case !p.models.has(normalise(call.Model)):
		return ModelNotAllowed
	case p.deniedUses.has(useCase):
		return UseCaseDenied
	case p.allowedUses != nil && !p.allowedUses.has(useCase):
		return UseCaseNotAllowed
	case p.needsPurpose && isBlank(call.Purpose):
		return PurposeRequired
	case call.Tokens > p.budget:
		return TokenBudgetExceeded
	}
	return Allowed
}

func (p *Policy) explain(code Code, call Call) string {
	switch code {
	case ModelNotAllowed:
		return fmt.Sprintf("the model %.80q is not in allowedModels", call.Model)
	case UseCaseDenied:
		return fmt.Sprintf("the use case %.80q is in deniedUseCases", call.UseCase)
	case UseCaseNotAllowed:
		return fmt.Sprintf("the use case %.80q is not in allowedUseCases", call.UseCase)
	case PurposeRequired:
		return "the request gives no purpose, and the policy wants one"
	case TokenBudgetExceeded:
		return fmt.Sprintf("the request is for %d tokens, and the budget is %d", call.Tokens, p.budget)
	default:
		return "the call is within the policy"
	}
}

package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// Counts are how many occurrences are in each state that a ceiling or a dependency cares about.
type Counts struct {
	Reserved int64 `json:"reserved,omitzero"`
	// Unresolved have begun and have no final outcome. Each holds a concurrency slot.
	Unresolved   int64 `json:"unresolved,omitzero"`
	Committed    int64 `json:"committed,omitzero"`
	NotCommitted int64 `json:"not_committed,omitzero"`
}

// Used returns how many count towards a node's ceiling, which is all but the released.
func (c Counts) Used() int64 { return c.Reserved + c.Unresolved + c.Committed + c.NotCommitted }

// of returns the count that holds a state, or nil if none does.
func (c *Counts) of(state program.State) *int64 {
	switch state {
	case program.Reserved:
		return &c.Reserved
	case program.Invoking, program.Indeterminate:
		return &c.Unresolved
	case program.Committed:
		return &c.Committed
	case program.ProvenNotCommitted:
		return &c.NotCommitted
	default:
		return nil
	}
}

// A tally is a program's occurrences, counted. Its lists are in the program's order.
type tally struct {
	Total   int64    `json:"total"`
	Nodes   []Counts `json:"nodes"`
	Budgets []drawn  `json:"budgets"`
}

type drawn struct {
	Reserved int64 `json:"reserved,omitzero"`
	Consumed int64 `json:"consumed,omitzero"`
}

func newTally(p *program.Program) tally {
	return tally{Nodes: make([]Counts, len(p.Nodes)), Budgets: make([]drawn, len(p.Budgets))}
}

func (y *tally) node(p *program.Program, id string) *Counts {
	i, _ := slices.BinarySearchFunc(p.Nodes, id, func(n program.Node, id string) int { return cmp.Compare(n.ID, id) })
	return &y.Nodes[i]
}

func budgetIndex(p *program.Program, id string) int {
	i, _ := slices.BinarySearchFunc(p.Budgets, id, func(b program.Budget, id string) int { return cmp.Compare(b.ID, id) })
	return i
}

// move counts an occurrence of a node out of one state and into another. A new one has no state.
func (y *tally) move(p *program.Program, node *program.Node, from, to program.State) {
	if from == "" {
		y.Total++
	}
	y.add(p, node, from, -1)
	y.add(p, node, to, +1)
}

func (y *tally) add(p *program.Program, node *program.Node, state program.State, n int64) {
	count := y.node(p, node.ID).of(state)
	if count == nil {
		return
	}
	*count += n
	for _, charge := range node.Charges {
		if budget := &y.Budgets[budgetIndex(p, charge.BudgetID)]; state == program.Reserved {
			budget.Reserved += n * charge.Amount
		} else {
			budget.Consumed += n * charge.Amount
		}
	}
}

func (y *tally) sum() (sum Counts) {
	for _, c := range y.Nodes {
		sum = Counts{sum.Reserved + c.Reserved, sum.Unresolved + c.Unresolved, sum.Committed + c.Committed, sum.NotCommitted + c.NotCommitted}
	}
	return sum
}

const raiseTheLimit = "to allow more, have the authorizer sign a new version of the program"

// roomFor refuses unless the ceilings, the graph and the budgets allow one more occurrence of a node.
func (y *tally) roomFor(p *program.Program, node *program.Node) error {
	if y.Total >= p.MaxTotalOccurrences {
		return reason.Refuse(TotalExhausted, "the program %s allows %d reservations in all, and has had them", p.ID, p.MaxTotalOccurrences).
			WithHint(raiseTheLimit)
	}
	if counts := y.node(p, node.ID); counts.Used() >= node.MaxOccurrences {
		hint := raiseTheLimit
		if counts.Reserved > 0 {
			hint = "a reservation that has not begun holds a place, until it is released or has expired and is reaped"
		}
		return reason.Refuse(OccurrenceExhausted, "%s has used all its occurrences (%d of %d)", node.ID, counts.Used(), node.MaxOccurrences).
			WithHint("%s", hint)
	}
	for _, dependency := range node.DependsOn {
		counts := y.node(p, dependency.NodeID)
		if !slices.ContainsFunc(dependency.Outcomes, func(outcome program.State) bool { return *counts.of(outcome) > 0 }) {
			return unreachable(node, dependency, counts)
		}
	}
	for _, charge := range node.Charges {
		i := budgetIndex(p, charge.BudgetID)
		if left := p.Budgets[i].Limit - y.Budgets[i].Reserved - y.Budgets[i].Consumed; charge.Amount > left {
			return reason.Refuse(BudgetExhausted, "%s costs %d of the budget %s, which has %d of %d left",
				node.ID, charge.Amount, charge.BudgetID, left, p.Budgets[i].Limit).WithHint(raiseTheLimit)
		}
	}
	return nil
}

func unreachable(node *program.Node, dependency program.Dependency, counts *Counts) error {
	outcomes := make([]string, len(dependency.Outcomes))
	for i, outcome := range dependency.Outcomes {
		outcomes[i] = string(outcome)
	}
	hint := fmt.Sprintf("run %s first", dependency.NodeID)
	if counts.Unresolved > 0 {
		hint = fmt.Sprintf("%s has begun and has no outcome yet: wait for it, or reconcile it", dependency.NodeID)
	}
	return reason.Refuse(NodeUnreachable, "%s cannot start until %s is %s", node.ID, dependency.NodeID, strings.Join(outcomes, " or ")).
		WithHint("%s", hint)
}

// freeSlot refuses unless one more occurrence may begin.
func (y *tally) freeSlot(p *program.Program) error {
	if open := y.sum().Unresolved; open >= p.MaxConcurrentEffects {
		return reason.Refuse(ConcurrencyExhausted, "all concurrency slots of the program %s are taken (%d of %d)", p.ID, open, p.MaxConcurrentEffects).
			WithHint("wait for an occurrence to end, or reconcile one whose outcome was never recorded")
	}
	return nil
}

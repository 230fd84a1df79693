package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
)

// Normalized returns a copy of p with every list sorted, or refuses p with [SchemaInvalid].
func (p *Program) Normalized() (*Program, error) {
	// Shapes are checked before sorting, so that a fault's index is the one that the caller knows.
	if _, err := encode(p.payload); err != nil {
		return nil, invalidProgram(err)
	}
	normal := *p
	normal.Budgets = sortedBy(p.Budgets, budgetID)
	normal.Nodes = sortedBy(p.Nodes, nodeID)
	for i := range normal.Nodes {
		node := &normal.Nodes[i]
		node.Charges = sortedBy(node.Charges, chargeID)
		node.DependsOn = sortedBy(node.DependsOn, dependencyID)
		for j := range node.DependsOn {
			node.DependsOn[j].Outcomes = sortedBy(node.DependsOn[j].Outcomes, stateName)
		}
	}
	if err := normal.check(); err != nil {
		return nil, err
	}
	return &normal, nil
}

// check applies the rules that span several values, to a program whose shape is right.
func (p *Program) check() error {
	var err error
	switch {
	case p.Version == 1 && p.Supersedes != nil:
		err = errors.New("supersedes_program_digest must be null in version 1")
	case p.Version > 1 && p.Supersedes == nil:
		err = fmt.Errorf("version %d must name its predecessor in supersedes_program_digest", p.Version)
	case p.IssuedAt > p.ValidFrom:
		err = fmt.Errorf("issued_at (%s) is after valid_from (%s)", p.IssuedAt, p.ValidFrom)
	case p.ValidFrom >= p.ExpiresAt:
		err = fmt.Errorf("expires_at (%s) is not after valid_from (%s)", p.ExpiresAt, p.ValidFrom)
	default:
		err = cmp.Or(ascending("budgets", p.Budgets, budgetID), ascending("nodes", p.Nodes, nodeID))
	}
	for i := 0; err == nil && i < len(p.Nodes); i++ {
		if err = p.checkNode(&p.Nodes[i]); err != nil {
			err = fmt.Errorf("node %q: %w", p.Nodes[i].ID, err)
		}
	}
	if err == nil {
		_, err = p.order()
	}
	if err != nil {
		return invalidProgram(err)
	}
	return nil
}

func (p *Program) checkNode(node *Node) error {
	for _, charge := range node.Charges {
		i, ok := find(p.Budgets, charge.BudgetID, budgetID)
		if !ok {
			return fmt.Errorf("it charges %q, which is not a budget", charge.BudgetID)
		}
		if limit := p.Budgets[i].Limit; charge.Amount > limit {
			return fmt.Errorf("it charges %d to %q, whose limit is %d", charge.Amount, charge.BudgetID, limit)
		}
	}
	for _, dependency := range node.DependsOn {
		if err := ascending("outcomes", dependency.Outcomes, stateName); err != nil {
			return err
		}
	}
	return cmp.Or(ascending("charges", node.Charges, chargeID), ascending("depends_on", node.DependsOn, dependencyID))
}

// InOrder returns the nodes of a valid program, each after all that it depends on.
func (p *Program) InOrder() []*Node {
	nodes, _ := p.order() // A valid program has no cycle and no unknown node.
	return nodes
}

func (p *Program) order() ([]*Node, error) {
	ordered := make([]*Node, 0, len(p.Nodes))
	entered, done := make([]bool, len(p.Nodes)), make([]bool, len(p.Nodes))
	var trail []string
	var visit func(i int) error
	visit = func(i int) error {
		node := &p.Nodes[i]
		if done[i] {
			return nil
		}
		if trail = append(trail, node.ID); entered[i] {
			return fmt.Errorf("the dependencies form a cycle: %s", strings.Join(trail[slices.Index(trail, node.ID):], " needs "))
		}
		entered[i] = true
		for _, dependency := range node.DependsOn {
			next, ok := find(p.Nodes, dependency.NodeID, nodeID)
			if !ok {
				return fmt.Errorf("node %q depends on %q, which is not a node", node.ID, dependency.NodeID)
			}
			if err := visit(next); err != nil {
				return err
			}
		}
		trail, done[i], ordered = trail[:len(trail)-1], true, append(ordered, node)
		return nil
	}
	for i := range p.Nodes {
		if err := visit(i); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}

func budgetID(b *Budget) string         { return b.ID }
func nodeID(n *Node) string             { return n.ID }
func chargeID(c *Charge) string         { return c.BudgetID }
func dependencyID(d *Dependency) string { return d.NodeID }
func stateName(s *State) string         { return string(*s) }

func sortedBy[T any](items []T, key func(*T) string) []T {
	sorted := slices.Clone(items)
	slices.SortFunc(sorted, func(a, b T) int { return strings.Compare(key(&a), key(&b)) })
	return sorted
}

// ascending refuses a list that is out of order or repeats a key.
func ascending[T any](name string, items []T, key func(*T) string) error {
	for i := 1; i < len(items); i++ {
		switch before, after := key(&items[i-1]), key(&items[i]); {
		case before == after:
			return fmt.Errorf("%s lists %q twice", name, after)
		case before > after:
			return fmt.Errorf("%s is not sorted: %q comes before %q", name, before, after)
		}
	}
	return nil
}

// find returns the index of a key in a sorted list. Unlike package slices, it copies no item.
func find[T any](items []T, id string, key func(*T) string) (int, bool) {
	return sort.Find(len(items), func(i int) int { return strings.Compare(id, key(&items[i])) })
}

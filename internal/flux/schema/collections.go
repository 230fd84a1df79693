package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/suggest"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// members gives the rule for each member of a mapping. A name that ends in "!" is required.
// A nil rule marks a member that only a later version knows.
type members map[string]rule

// closed is a mapping with no other members, which also meets the further rules.
func closed(known members, further ...rule) rule { return mappingOf(known, true, further) }

// open is a mapping in which other members are free.
func open(known members, further ...rule) rule { return mappingOf(known, false, further) }

func mappingOf(known members, isClosed bool, further []rule) rule {
	rules := make(members, len(known))
	var required []string
	for name, check := range known {
		name, isRequired := strings.CutSuffix(name, "!")
		if rules[name] = check; isRequired {
			required = append(required, name)
		}
	}
	slices.Sort(required)
	further = slices.DeleteFunc(further, func(check rule) bool { return check == nil })
	return func(c *checker, n *yaml11.Node) {
		if !c.expect(n, yaml11.Mapping) {
			return
		}
		var misspelt []string
		for key, value := range n.Members() {
			if check := rules[key.Str()]; check != nil {
				c.enter(step{key: key}, value, check)
			} else if isClosed && !c.full() {
				misspelt = append(misspelt, c.unknownMember(n, key, rules))
			}
		}
		for _, name := range required {
			if n.Get(name) == nil && !slices.Contains(misspelt, name) {
				c.fail(n, "add "+name, "lacks the required member %q", name)
			}
		}
		for _, check := range further {
			check(c, n)
		}
	}
}

// unknownMember fails a key, and returns the name that was probably meant.
func (c *checker) unknownMember(n, key *yaml11.Node, rules members) (meant string) {
	if _, later := rules[key.Str()]; later {
		c.fail(key, "raise fluidVersion, or remove the member", "has the member %s, which came in a later version", key)
		return ""
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(rules)), func(name string) bool { return rules[name] == nil })
	fix := "remove it or check its indentation; the members here are " + strings.Join(names, ", ")
	if meant = suggest.Nearest(key.Text, slices.Values(names)); meant != "" && n.Get(meant) == nil {
		fix = fmt.Sprintf("did you mean %q?", meant)
	}
	c.fail(key, fix, "has the unknown member %s", key)
	return meant
}

// anyMapping is a mapping whose contents are free.
func anyMapping(c *checker, n *yaml11.Node) { c.expect(n, yaml11.Mapping) }

// mapOf is a mapping with free keys.
func mapOf(values rule) rule { return keyed(anything, values) }

// keyed is a mapping whose keys follow a rule too.
func keyed(keys, values rule) rule {
	return func(c *checker, n *yaml11.Node) {
		c.expect(n, yaml11.Mapping)
		for key, value := range n.Members() {
			c.enter(step{key: key}, key, keys)
			c.enter(step{key: key}, value, values)
		}
	}
}

func listOf(items rule) rule {
	return func(c *checker, n *yaml11.Node) {
		c.expect(n, yaml11.List)
		i := 0
		for item := range n.Items() {
			c.enter(step{index: i}, item, items)
			i++
		}
	}
}

// setOf is a list with no item twice.
func setOf(items rule) rule {
	list := listOf(items)
	return func(c *checker, n *yaml11.Node) {
		before := len(c.errors)
		if list(c, n); n.Len() < 2 || len(c.errors) > before {
			return
		}
		lines := make(map[string]int, n.Len())
		for item := range n.Items() {
			identity := item.Text
			if item.Kind() != yaml11.String {
				digest, _ := item.Digest() // Every set of mappings is closed and holds no large integer.
				identity = digest.Hex()
			}
			if line, repeated := lines[identity]; repeated {
				c.fail(item, "remove one of them", "repeats %s from line %d", item, line)
			}
			lines[identity] = item.Line()
		}
	}
}

// some is a list or mapping that is not empty.
func some(collection rule) rule {
	return func(c *checker, n *yaml11.Node) {
		before := len(c.errors)
		if collection(c, n); n.Len() == 0 && len(c.errors) == before {
			c.fail(n, "add an entry, or remove it", "must not be empty")
		}
	}
}

// textOr is text that follows the first rule, or anything else that follows the second.
func textOr(asText, otherwise rule) rule {
	return func(c *checker, n *yaml11.Node) {
		if n.Kind() == yaml11.String {
			asText(c, n)
		} else {
			otherwise(c, n)
		}
	}
}

// ifText applies a rule to text, and lets anything else pass.
func ifText(check rule) rule { return textOr(check, anything) }

// A condition is a fact about a mapping, with the words that finish a message about it.
type condition struct {
	phrase string
	holds  func(n *yaml11.Node) bool
}

func has(name string) condition {
	return condition{"it has " + name, func(n *yaml11.Node) bool { return n.Get(name) != nil }}
}

func is(name, value string) condition {
	return condition{name + " is " + value, func(n *yaml11.Node) bool { return n.Get(name).Str() == value }}
}

// when applies rules to a mapping for which the condition holds, and says so in their errors.
func when(cond condition, then ...rule) rule {
	return func(c *checker, n *yaml11.Node) {
		if !cond.holds(n) {
			return
		}
		before := len(c.errors)
		for _, check := range then {
			check(c, n)
		}
		for i := before; i < len(c.errors); i++ {
			c.errors[i].Message += " (as " + cond.phrase + ")"
		}
	}
}

// member applies a further rule to one member, if it is there.
func member(name string, check rule) rule {
	return func(c *checker, n *yaml11.Node) {
		if key, value := n.Member(name); key != nil {
			c.enter(step{key: key}, value, check)
		}
	}
}

func needs(names ...string) rule {
	return func(c *checker, n *yaml11.Node) {
		for _, name := range names {
			if n.Get(name) == nil {
				c.fail(n, "add "+name, "lacks the required member %q", name)
			}
		}
	}
}

func needsEither(name, other string) rule {
	return func(c *checker, n *yaml11.Node) {
		if n.Get(name) == nil && n.Get(other) == nil {
			c.fail(n, "add one of them", "needs the member %q or %q", name, other)
		}
	}
}

func forbids(names ...string) rule {
	return func(c *checker, n *yaml11.Node) {
		for _, name := range names {
			if key, _ := n.Member(name); key != nil {
				c.fail(key, "remove it", "cannot have the member %q", name)
			}
		}
	}
}

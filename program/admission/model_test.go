package admission_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"pgregory.net/rapid"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// The model is the rules once more, for one program in two versions. It shares no code with the
// store, keeps no counters and spells every code out.
type model struct {
	minute int
	// status is empty for a version that is not registered.
	status [2]string
	slots  [12]slot
}

type slot struct {
	state, node       string
	version, revision int
	expires           int
	locks, recovered  bool
}

// A move is one call. A node of "ordinary" takes the ordinary path, under the version's authorization.
type move struct {
	kind, node, value       string
	slot, version, revision int
	locks, stranger         bool
	// firstToken shows the invocation token of begin, and not that of recover.
	firstToken bool
}

const modelBudget, modelTotal, modelSlots, modelLifetime = 7, 7, 2, 10

var modelNodes = map[string]struct {
	most, cost int
	needs      string
}{"build": {3, 1, ""}, "publish": {2, 3, "COMMITTED"}, "undo": {2, 2, "PROVEN_NOT_COMMITTED"}}

func (s slot) linkedTo(version int) bool {
	return s.state != "" && s.node != "ordinary" && s.version == version
}
func (s slot) live() bool  { return s.state != "" && s.state != "RELEASED" && s.state != "EXPIRED" }
func (s slot) begun() bool { return s.live() && s.state != "RESERVED" }
func (s slot) open() bool  { return s.state == "INVOKING" || s.state == "INDETERMINATE" }

func (m *model) count(which func(slot) bool) (n int) {
	for _, s := range m.slots {
		if which(s) {
			n++
		}
	}
	return n
}

func (m *model) drawn(version int, which func(slot) bool) (sum int) {
	for _, s := range m.slots {
		if s.linkedTo(version) && which(s) {
			sum += modelNodes[s.node].cost
		}
	}
	return sum
}

var halted = map[string]string{
	"": "program_not_found", "NEW": "program_status_indeterminate", "SUSPENDED": "program_suspended",
	"REVOKED": "program_revoked", "SUPERSEDED": "program_superseded",
}

// apply returns the reason code of a move, or for a read the state that it finds.
func (m *model) apply(v move) string {
	switch status := &m.status[v.version]; v.kind {
	case "tick":
		m.minute += 6
	case "read":
		return fmt.Sprint(m.slots[v.slot].state, m.slots[v.slot].revision)
	case "install":
		return m.install(v.version)
	case "status":
		if *status == "" || *status == "SUPERSEDED" || *status == "REVOKED" && v.value != "REVOKED" {
			return halted[*status]
		}
		*status = v.value
	case "reserve":
		return m.reserve(v)
	default:
		return m.transition(v)
	}
	return ""
}

func (m *model) install(version int) string {
	reserved := func(s slot) bool { return s.state == "RESERVED" && s.linkedTo(0) }
	switch {
	case version == 0 && m.status[0] != "":
		return "program_exists"
	case version == 1 && m.status[0] == "":
		return "program_not_found"
	case version == 1 && m.status[0] != "ACTIVE" && m.status[0] != "NEW":
		return "program_supersession_invalid"
	case version == 1 && m.count(reserved) > 0:
		return "program_reserved_work_exists"
	case m.count(func(s slot) bool { return s.state == "RESERVED" && s.node == "ordinary" && s.version == version }) > 0:
		return "program_binding_mismatch"
	}
	if m.status[version] = "NEW"; version == 1 {
		m.status[0] = "SUPERSEDED"
	}
	return ""
}

func (m *model) reserve(v move) string {
	node, linked := modelNodes[v.node]
	in := func(which func(slot) bool) int {
		return m.count(func(s slot) bool { return s.linkedTo(v.version) && which(s) })
	}
	switch {
	case !linked && m.status[v.version] != "":
		return "program_required"
	case !linked:
	case m.status[v.version] != "ACTIVE":
		return halted[m.status[v.version]]
	case m.slots[v.slot].linkedTo(v.version):
		return "program_occurrence_conflict"
	case in(func(slot) bool { return true }) >= modelTotal:
		return "program_total_occurrence_exhausted"
	case in(func(s slot) bool { return s.node == v.node && s.live() }) >= node.most:
		return "program_occurrence_exhausted"
	case node.needs != "" && in(func(s slot) bool { return s.node == "build" && s.state == node.needs }) == 0:
		return "program_node_unreachable"
	case m.drawn(v.version, slot.live)+node.cost > modelBudget:
		return "program_budget_exhausted"
	}
	if m.slots[v.slot].state != "" {
		return "admission_exists"
	}
	if v.locks && m.count(func(s slot) bool { return s.locks && s.live() }) > 0 {
		return "resource_conflict"
	}
	m.slots[v.slot] = slot{state: "RESERVED", node: v.node, version: v.version, expires: m.minute + modelLifetime, locks: v.locks}
	return ""
}

func (m *model) transition(v move) (code string) {
	s := &m.slots[v.slot]
	operator, onePath := v.kind == "reconcile" || v.kind == "abandon", v.kind == "begin" || v.kind == "release" || v.kind == "expire"
	switch {
	case s.state == "":
		return "admission_not_found"
	case v.revision != s.revision && !operator && v.kind != "recover":
		return "revision_conflict"
	case v.stranger && !operator && v.kind != "reap":
		return "owner_conflict"
	case onePath && s.node == "ordinary":
		return "program_required"
	}
	next := v.value
	switch v.kind {
	case "begin":
		switch {
		case s.state != "RESERVED":
			return "state_conflict"
		case m.status[s.version] != "ACTIVE":
			next, code = "RELEASED", halted[m.status[s.version]]
		case m.minute >= s.expires:
			return "admission_expired"
		case m.count(func(o slot) bool { return o.linkedTo(s.version) && o.open() }) >= modelSlots:
			return "program_concurrency_exhausted"
		default:
			next = "INVOKING"
		}
	case "release", "abandon":
		if next = "RELEASED"; s.begun() {
			return "execution_right_consumed"
		} else if s.state != "RESERVED" {
			return "state_conflict"
		}
	case "expire", "reap":
		if next = "EXPIRED"; s.state != "RESERVED" || m.minute < s.expires {
			return "state_conflict"
		}
	case "recover":
		if next = "INDETERMINATE"; s.state != "INVOKING" {
			return "state_conflict"
		}
		s.recovered = true
	case "outcome", "reconcile":
		switch {
		case operator && !s.begun():
			return "state_conflict"
		case !operator && (!s.begun() || v.firstToken == s.recovered):
			return "invocation_token_conflict"
		case !s.open() && s.state != v.value:
			return "outcome_conflict"
		}
	}
	s.state, s.revision = next, s.revision+1
	return code
}

// drawMove favours the moves that make progress from a state that the caller has seen.
func drawMove(pick func(n int) int, seen *model) move {
	oneOf := func(choices ...string) string { return choices[pick(len(choices))] }
	v := move{slot: pick(len(seen.slots)), locks: pick(6) == 5, stranger: pick(16) == 15}
	if seen.status[1] != "" != (pick(10) == 9) {
		v.version = 1
	}
	if under := slices.IndexFunc(seen.slots[:], func(s slot) bool { return s.state == "RESERVED" || s.open() }); under >= 0 && pick(2) == 0 {
		v.slot = under
	}
	s := seen.slots[v.slot]
	v.revision, v.firstToken = s.revision+pick(16)/15, !s.recovered != (pick(12) == 11)
	switch status := seen.status[v.version]; {
	case pick(5) == 4:
		v.kind = oneOf("read", "reserve", "begin", "release", "expire", "reap", "recover", "outcome", "reconcile", "abandon", "tick", "status", "install")
	case s.state == "RESERVED" && s.node == "ordinary":
		v.kind = oneOf("abandon", "install")
	case s.state == "RESERVED" && seen.minute >= s.expires:
		v.kind = oneOf("expire", "reap", "begin")
	case s.state == "RESERVED":
		v.kind = oneOf("begin", "begin", "begin", "begin", "begin", "release", "tick", "status")
	case status == "":
		v.kind = oneOf("install", "install", "reserve")
	case status == "NEW" || status == "SUSPENDED":
		v.kind = "status"
	case s.begun():
		v.kind = oneOf("outcome", "outcome", "recover", "reconcile", "install")
	default:
		v.kind = "reserve"
	}
	switch v.kind {
	case "install":
		if status := seen.status[0]; status != "" && pick(4) > 0 {
			v.version = 1
		}
	case "status":
		if v.value = "ACTIVE"; seen.status[v.version] == "ACTIVE" {
			v.value = oneOf("SUSPENDED", "SUSPENDED", "SUSPENDED", "SUSPENDED", "ACTIVE", "REVOKED")
		}
	case "reserve":
		v.node = oneOf("build", "build", "publish", "undo", "ordinary")
	case "outcome":
		v.value = oneOf("COMMITTED", "PROVEN_NOT_COMMITTED", "INDETERMINATE")
	case "reconcile":
		v.value = oneOf("COMMITTED", "PROVEN_NOT_COMMITTED")
	}
	return v
}

// A game plays moves on a real store, in a tenant of its own.
type game struct {
	*world
	tenant   string
	versions [2]*program.Signed
}

func newGame(w *world, tenant string) *game {
	p := draft("release", w.now())
	p.TenantID, p.MaxTotalOccurrences, p.MaxConcurrentEffects, p.Budgets[0].Limit, p.Nodes = tenant, modelTotal, modelSlots, modelBudget, nil
	for id, n := range modelNodes {
		if p.Nodes = append(p.Nodes, node(id, int64(n.most), int64(n.cost))); n.needs != "" {
			p.Nodes[len(p.Nodes)-1].DependsOn = []program.Dependency{after("build", program.State(n.needs))}
		}
	}
	first := sign(p)
	return &game{w, tenant, [2]*program.Signed{first, sign(nextVersion(first))}}
}

func (g *game) play(store *admission.Store, v move) string {
	id, s, ctx := strconv.Itoa(v.slot), g.versions[v.version], g.ctx
	claim := admission.Claim{Ref: admission.Ref{TenantID: g.tenant, AdmissionID: id}, Revision: int64(v.revision), OwnerToken: ownerToken(id)}
	if v.stranger {
		claim.OwnerToken = ownerToken("stranger")
	}
	var err error
	switch v.kind {
	case "tick":
		g.advance(6 * time.Minute)
	case "read":
		record, err := store.Record(ctx, claim.Ref)
		if reason.Is(err, admission.NotFound) {
			return "0"
		}
		return fmt.Sprint(string(must(record, err).State), record.Revision)
	case "install":
		install := store.Register
		if v.version == 1 {
			install = store.Supersede
		}
		_, err = install(ctx, s.Artifact, contextOf(s))
	case "status":
		_, err = store.SetStatus(ctx, refOf(s), program.Status(v.value), "")
	case "reserve":
		request, b := requestFor(s, v.node, id, g.now())
		if request.OwnerToken = ownerToken(id); v.locks {
			b.Resources = append(b.Resources, resource(admission.KindCapability, "lock", b))
		}
		if v.node == "ordinary" {
			_, err = store.ReserveOrdinary(ctx, b, request.OwnerToken)
		} else {
			_, err = store.Reserve(ctx, request)
		}
	case "begin":
		_, err = store.BeginPrepared(ctx, claim, invocationToken(id+"true"))
	case "release":
		_, err = store.Release(ctx, claim, "")
	case "expire":
		_, err = store.Expire(ctx, claim)
	case "reap":
		_, err = store.Reap(ctx, claim.Ref, claim.Revision)
	case "recover":
		_, err = store.Recover(ctx, claim.Ref, claim.OwnerToken, invocationToken(id+"false"))
	case "outcome":
		_, err = store.RecordOutcome(ctx, claim, invocationToken(id+strconv.FormatBool(v.firstToken)), outcome(program.State(v.value)))
	case "reconcile":
		_, err = store.Reconcile(ctx, claim.Ref, program.State(v.value), []byte("receipt"), "")
	case "abandon":
		_, err = store.Abandon(ctx, claim.Ref, "")
	}
	return string(codeOf(err))
}

func (g *game) compare(t *rapid.T, m *model) {
	for i := range m.slots {
		if read := (move{kind: "read", slot: i}); g.play(g.Store, read) != m.apply(read) {
			t.Fatalf("admission %d is %s, want %s", i, g.play(g.Store, read), m.apply(read))
		}
	}
	for version, s := range g.versions {
		if m.status[version] == "" {
			continue
		}
		p, consumed := g.progress(s), m.drawn(version, slot.begun)
		got := fmt.Sprint(p.State.TotalOccurrences, p.State.Budgets[0].Reserved, p.State.Budgets[0].Consumed, codeOf(p.Halted))
		want := fmt.Sprint(m.count(func(s slot) bool { return s.linkedTo(version) }), m.drawn(version, slot.live)-consumed, consumed, halted[m.status[version]])
		if got != want {
			t.Fatalf("version %d is at %s, want %s", version+1, got, want)
		}
	}
}

// rapidDefaults makes the property test quick and repeatable, unless the command line says otherwise.
func rapidDefaults() {
	for name, value := range map[string]string{"rapid.seed": "20270301", "rapid.checks": "20", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

func TestAgainstModel(t *testing.T) {
	eachWorld(t, func(w *world) {
		games, reached := 0, map[string]int{}
		rapid.Check(w.T, func(t *rapid.T) {
			games++
			g, m := newGame(w, "tenant-"+strconv.Itoa(games)), new(model)
			for i, seed := range rapid.SliceOfN(rapid.Uint64(), 70, 70).Draw(t, "moves") {
				v := drawMove(rand.New(rand.NewPCG(seed, uint64(i))).IntN, m)
				got, want := g.play(g.Store, v), m.apply(v)
				if t.Logf("%+v: %q", v, got); got != want {
					t.Fatalf("want %q", want)
				}
				if v.kind != "read" {
					reached[v.kind+":"+got]++
				}
			}
			g.compare(t, m)
		})
		for _, wanted := range []string{"begin:", "begin:program_suspended", "begin:program_concurrency_exhausted", "reserve:program_budget_exhausted", "reap:"} {
			if reached[wanted] == 0 && !testing.Short() { // A short run plays a fifth of the games.
				w.Errorf("the games never reached %q, only %v", wanted, reached)
			}
		}
	})
}

func TestLinearizable(t *testing.T) {
	eachWorld(t, func(w *world) {
		const rounds, clients, moves = 4, 5, 30
		stores := make([]*admission.Store, clients)
		for i := range stores {
			stores[i] = onLedger(w.at.Open(w, w.options()))
		}
		// Two clients share a store, and so its cache and its commits.
		stores[0] = stores[1]
		rules := porcupine.Model{
			Init: func() any { return model{} },
			Step: func(state, input, output any) (bool, any) {
				m := state.(model)
				return m.apply(input.(move)) == output, m
			},
		}
		for round := range rounds {
			g := newGame(w, "tenant-"+strconv.Itoa(round))
			var (
				mu      sync.Mutex
				seen    model // A guess, which only steers the choice of moves.
				history []porcupine.Operation
				order   atomic.Int64
				group   sync.WaitGroup
			)
			for client, store := range stores {
				random := rand.New(rand.NewPCG(uint64(round), uint64(client)))
				group.Go(func() {
					for range moves {
						mu.Lock()
						v := drawMove(random.IntN, &seen)
						mu.Unlock()
						if v.kind == "tick" {
							v.kind = "read"
						}
						call := order.Add(1)
						result := g.play(store, v)
						mu.Lock()
						history = append(history, porcupine.Operation{ClientId: client, Input: v, Call: call, Output: result, Return: order.Add(1)})
						seen.apply(v)
						mu.Unlock()
					}
				})
			}
			group.Wait()
			if !porcupine.CheckOperations(rules, history) {
				w.Fatalf("no order explains %+v", history)
			}
		}
	})
}

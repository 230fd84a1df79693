package verifier_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/verifier"
)

const (
	gatePolicyYAML = "allowedModels: [small]\nallowedUseCases: [triage]\ntokenBudget: 4_000\n"
	gateRequest    = `{"model":"small","useCase":"triage","purpose":"route a ticket","tokens":900}`
)

func testGate(l *ledger.Ledger) *verifier.Gate {
	gate, err := verifier.NewGate(verifier.ParseAgentPolicy("agent.yaml", []byte(gatePolicyYAML)), verifier.Options{Ledger: l, NoLedger: l == nil})
	if err != nil {
		panic(err)
	}
	return gate
}

func gateRecords(t testing.TB, l *ledger.Ledger) (size int) {
	t.Helper()
	if err := l.View(t.Context(), func(tx *ledger.Tx) error { size = int(tx.Size()); return nil }); err != nil {
		t.Fatal(err)
	}
	return size
}

func streamCodes(t testing.TB, r io.Reader) (codes []agentgate.Code) {
	t.Helper()
	err := testGate(nil).Stream(t.Context(), r, func(decisions []agentgate.Decision) error {
		for _, d := range decisions {
			codes = append(codes, d.Code)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return codes
}

func TestAnUnclearAgentPolicyDeniesEveryCall(t *testing.T) {
	const document = "id: d\nskills: [{name: s}, {name: s}]\nagentPolicy: {allowedModels: [small], allowedUseCases: [triage], tokenBudget: 4000}\n"
	alone := func(file string) *verifier.AgentPolicy { return verifier.ParseAgentPolicy("agent", []byte(file)) }
	chosen := func(file string, choice verifier.AgentPolicyChoice) *verifier.AgentPolicy {
		return must(verifier.AgentPolicyOfDocument("d.flux.yml", []byte(file), choice))
	}
	for want, p := range map[string]*verifier.AgentPolicy{
		"0 YAML documents":      alone("# nothing\n"),
		"2 YAML documents":      alone(gatePolicyYAML + "---\n" + gatePolicyYAML),
		"a whole FLUX document": alone("fluxVersion: 0.5.0\n" + gatePolicyYAML),
		`the id "other"`:        chosen(document, verifier.AgentPolicyChoice{ID: "other"}),
		"two skills":            chosen(document, verifier.AgentPolicyChoice{Skill: "s"}),
	} {
		if err := p.Err(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAgentPolicyHasOneDigestHoweverItIsSaved(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(gatePolicyYAML)
	want := agentgate.Load([]byte(`{"allowedModels":["small"],"allowedUseCases":["triage"],"tokenBudget":4000}`), nil).Digest()
	for _, file := range []string{
		gatePolicyYAML, utf16, "\ufeff---\r\n" + strings.ReplaceAll(gatePolicyYAML, "\n", " # note\r\n"),
		"\ufeff{\n\t\"tokenBudget\": 4e3,\n\t\"allowedModels\": [\"small\"],\n\t\"allowedUseCases\": [\"triage\"]\n}",
	} {
		if p := verifier.ParseAgentPolicy("agent", []byte(file)); p.Err() != nil || p.Digest() != want {
			t.Errorf("%q: %v, %s", file, p.Err(), p.Bytes())
		}
	}
}

func TestGateStreamAnswersEveryLine(t *testing.T) {
	atLimit := gateRequest + strings.Repeat(" ", agentgate.MaxRequestBytes-len(gateRequest))
	var input strings.Builder
	var want []agentgate.Code
	for _, line := range []string{
		"\ufeff" + gateRequest + "\r\n", "!\n", "!{\n", "!\xff\x00\n", gateRequest + "\n", atLimit + "\r\n", "!" + atLimit + " \n",
		"!" + atLimit + "  " + gateRequest + "\n", "!" + strings.Repeat("x", 3*agentgate.MaxRequestBytes) + "\n", gateRequest,
	} {
		code := agentgate.Allowed
		if invalid, ok := strings.CutPrefix(line, "!"); ok {
			line, code = invalid, agentgate.InvalidRequest
		}
		input.WriteString(line)
		want = append(want, code)
	}
	if got := streamCodes(t, strings.NewReader(input.String())); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestGateRecordsNoEndlessName(t *testing.T) {
	l, long := ledgertest.File(t).Open(t, ledger.Options{}), strings.Repeat("€", 100_000)
	_, err := testGate(l).Decide(t.Context(), fmt.Appendf(nil, `{"model":"%s","useCase":"%[1]s","tokens":1}`, long))
	wantCode(t, "verdict", err, agentgate.CodeModelNotAllowed)
	wantCode(t, "view", l.View(t.Context(), func(tx *ledger.Tx) error {
		if record := must(tx.Record(0)); len(record.Subject)+len(record.Detail) > 1000 || !strings.HasSuffix(record.Subject, "€…") {
			t.Errorf("the subject has %d bytes, and the detail %d", len(record.Subject), len(record.Detail))
		}
		return nil
	}), "")
}

func TestGateStreamRecordsBeforeItAnswers(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		const requests = 3000
		var input strings.Builder
		for i := range requests {
			fmt.Fprintf(&input, `{"model":"small","useCase":"triage","purpose":"p","tokens":%d}`+"\n", 2*i)
		}
		gate, observer := testGate(at.Open(t, ledger.Options{})), at.Open(t, ledger.Options{})
		answered, commits := 0, 0
		err := gate.Stream(t.Context(), strings.NewReader(input.String()), func(decisions []agentgate.Decision) error {
			for _, d := range decisions {
				if d.Call.Tokens != int64(2*answered) || d.Allow != (d.Call.Tokens <= 4000) {
					t.Fatalf("answer %d is %+v", answered, d)
				}
				answered++
			}
			commits++
			if recorded := gateRecords(t, observer); recorded != answered {
				t.Fatalf("%d answers, %d records", answered, recorded)
			}
			return nil
		})
		if err != nil || answered != requests || commits > requests/100 {
			t.Errorf("%d answers in %d commits: %v", answered, commits, err)
		}
	})
}

func TestGateStreamDoesNotWaitForMore(t *testing.T) {
	requests, client := io.Pipe()
	defer client.Close()
	ctx, cancel := context.WithCancel(t.Context())
	answers, ended := make(chan agentgate.Code), make(chan error)
	go func() {
		ended <- testGate(nil).Stream(ctx, requests, func(decisions []agentgate.Decision) error {
			answers <- decisions[0].Code
			return nil
		})
	}()
	for _, turn := range []struct {
		sent string
		want agentgate.Code
	}{{"\n", agentgate.InvalidRequest}, {gateRequest + "\n" + gateRequest[:9], agentgate.Allowed}, {gateRequest[9:] + "\n", agentgate.Allowed}} {
		fmt.Fprint(client, turn.sent)
		if got := <-answers; got != turn.want {
			t.Errorf("%q: got %s", turn.sent, got)
		}
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("an idle stream ended with %v", err)
	}
}

func TestGateGivesNoAnswerThatItCouldNotRecord(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		gate := testGate(at.Open(t, ledger.Options{}))
		if _, err := gate.Decide(t.Context(), []byte(gateRequest)); err != nil {
			t.Fatal(err)
		}
		at.Exec(t, "DROP TABLE {log}")
		if decision, err := gate.Decide(t.Context(), []byte(gateRequest)); decision != nil || err == nil {
			t.Errorf("got %+v, %v", decision, err)
		}
		err := gate.Stream(t.Context(), strings.NewReader(gateRequest), func([]agentgate.Decision) error {
			t.Error("the stream answered")
			return nil
		})
		if err == nil {
			t.Error("the stream ended well")
		}
	})
}

func TestGateStreamDoesNotJudgeALineCutShortByAnError(t *testing.T) {
	r := io.MultiReader(strings.NewReader(gateRequest), iotest.ErrReader(io.ErrClosedPipe))
	err := testGate(nil).Stream(t.Context(), r, func([]agentgate.Decision) error { return errors.New("answered") })
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func FuzzGateStream(f *testing.F) {
	f.Add([]byte(gateRequest + "\r\n\n{\n" + gateRequest))
	f.Fuzz(func(t *testing.T, input []byte) {
		input = append([]byte(" "), input...) // No byte order mark.
		var want []agentgate.Code
		for line := range bytes.Lines(input) {
			decision, _ := testGate(nil).Decide(t.Context(), line)
			want = append(want, decision.Code)
		}
		if got := streamCodes(t, iotest.HalfReader(bytes.NewReader(input))); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func BenchmarkGateStream(b *testing.B) {
	ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
		var input bytes.Buffer
		for i := range b.N {
			fmt.Fprintf(&input, `{"model":"small","useCase":"triage","purpose":"ticket %d","tokens":900}`+"\n", i)
		}
		gate := testGate(at.Open(b, ledger.Options{}))
		b.ResetTimer()
		if err := gate.Stream(b.Context(), &input, func([]agentgate.Decision) error { return nil }); err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "requests/s")
	})
}

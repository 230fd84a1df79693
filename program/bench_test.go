package program_test

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/program"
)

func BenchmarkVerify(b *testing.B) {
	for _, nodes := range []int{4, program.MaxNodes} {
		p := chain(nodes, 1)
		compact := sign(p).Artifact
		indented := must(jsontext.AppendFormat(nil, compact, jsontext.WithIndent("  ")))
		unsorted := slices.Concat(compact[:1], []byte(`"version":1,`), bytes.TrimSuffix(compact[1:], []byte(`,"version":1}`)), []byte("}"))
		for layout, artifact := range map[string][]byte{"compact": compact, "indented": indented, "unsorted": unsorted} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, layout), func(b *testing.B) {
				for b.Loop() {
					must(program.Verify(artifact, pins, expected(p)))
				}
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "programs/s")
			})
		}
	}
}

// BenchmarkSignatureAlone is the part of verifying a small program that no parser can save.
func BenchmarkSignatureAlone(b *testing.B) {
	message := sign(chain(4, 1)).Artifact
	public, signature := signer.Public().Crypto().(ed25519.PublicKey), must(signer.Sign(b.Context(), message))
	for b.Loop() {
		if !ed25519.Verify(public, message, signature) {
			b.Fatal("wrong signature")
		}
	}
}

func BenchmarkReport(b *testing.B) {
	for _, occurrences := range []int{100, program.MaxOccurrences} {
		b.Run(fmt.Sprintf("occurrences=%d", occurrences), func(b *testing.B) {
			request := history(chain(4, 1), slices.Repeat([]program.State{program.Committed}, occurrences)...)
			var signed *program.SignedReport
			b.Run("sign", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					signed = must(program.SignReport(b.Context(), request, issuer, signer))
				}
			})
			if signed == nil {
				signed = must(program.SignReport(b.Context(), request, issuer, signer))
			}
			b.Run("verify", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					must(program.VerifyReportOn(signed.Artifact, pins, request.Program, justGenerated))
				}
			})
		})
	}
}

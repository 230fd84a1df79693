package program_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// The public, test-only seeds behind the published vectors.
const (
	authorizerSeed = "783d7a5ea6a5825f3859200659086d0c5e0667a5022d6561a826567e143379e6"
	reporterSeed   = "d7294403e453bb08410a863bdc0af5e05f0708a7d31efc1c1761956c423255c9"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func signerFromSeed(seed string) keys.Signer {
	return must(keys.NewSigner(ed25519.NewKeyFromSeed(must(hex.DecodeString(seed)))))
}

func codeOf(err error) reason.Code {
	if err == nil {
		return ""
	}
	return reason.Of(err).Code
}

func wantCode(t *testing.T, err error, want reason.Code) {
	t.Helper()
	if got := codeOf(err); got != want {
		t.Fatalf("got code %q (%v), want %q", got, err, want)
	}
}

func canonical(data []byte) []byte {
	value := jsontext.Value(bytes.Clone(data))
	return must(value, value.Canonicalize())
}

type trustedKeys map[string]struct {
	IssuerID  string `json:"issuer_id"`
	PublicKey string `json:"public_key"`
}

func (trusted trustedKeys) pins() program.Pins {
	pins := program.Pins{}
	for id, key := range trusted {
		pins[id] = program.NewPin(key.IssuerID, key.PublicKey)
	}
	return pins
}

type programVectors struct {
	Syntax struct {
		Common struct {
			TrustedKeys trustedKeys       `json:"trusted_keys"`
			Context     map[string]string `json:"verification_context"`
		} `json:"common"`
		Fixtures  map[string]jsontext.Value `json:"fixtures"`
		Canonical struct {
			Input          jsontext.Value   `json:"signing_input"`
			Payload        jsontext.Value   `json:"normalized_program"`
			Body           string           `json:"signed_body_jcs"`
			SignatureInput string           `json:"signature_input_b64u"`
			Digest         predicate.Digest `json:"program_digest"`
		} `json:"canonical"`
		Cases []struct {
			ID          string            `json:"id"`
			Artifact    string            `json:"artifact"`
			KeySet      string            `json:"trusted_key_set"`
			OmitContext bool              `json:"omit_relying_party_context"`
			Overrides   map[string]string `json:"verification_overrides"`
			Expect      verdict           `json:"expect"`
		} `json:"cases"`
	} `json:"syntax"`
	Runtime struct {
		Configurations []struct {
			ID     string         `json:"id"`
			Policy jsontext.Value `json:"verification_policy"`
			Expect struct {
				Code reason.Code `json:"error_code"`
			} `json:"expect"`
		} `json:"store_configuration_cases"`
	} `json:"runtime"`
}

type verdict struct {
	Accepted      bool             `json:"accepted"`
	Verified      bool             `json:"verified"`
	Reason        reason.Code      `json:"reason"`
	Digest        predicate.Digest `json:"program_digest"`
	AuthorizerID  string           `json:"authorizer_id"`
	ClaimBoundary string           `json:"claim_boundary"`
}

func readVectors[T any](t testing.TB, name string) *T {
	t.Helper()
	vectors := new(T)
	if err := json.Unmarshal(testenv.ReadShared(t, "published/ep/"+name), vectors); err != nil {
		t.Fatal(err)
	}
	return vectors
}

func readProgramVectors(t testing.TB) *programVectors {
	return readVectors[programVectors](t, "bounded-execution-program.v1.json")
}

func expectedFrom(context map[string]string) (expected program.Expected, err error) {
	if err := json.Unmarshal(must(json.Marshal(context)), &expected.Context); err != nil {
		return expected, err
	}
	expected.AuthorizerID = context["expected_authorizer_id"]
	expected.Now, err = program.ParseVerificationTime(context["now"])
	return expected, err
}

// recordingSigner keeps what it was asked to sign.
type recordingSigner struct {
	keys.Signer
	message []byte
}

func (s *recordingSigner) Sign(ctx context.Context, message []byte) ([]byte, error) {
	s.message = bytes.Clone(message)
	return s.Signer.Sign(ctx, message)
}

func TestPublishedSigningAnswer(t *testing.T) {
	syntax := readProgramVectors(t).Syntax
	want, signer := syntax.Canonical, &recordingSigner{Signer: signerFromSeed(authorizerSeed)}
	issuer := program.Issuer{ID: "customer:example-security", KeyID: "key:bounded-program-authorizer"}
	signed := must(program.Sign(t.Context(), must(program.Parse(want.Input)), issuer, signer))
	for name, pair := range map[string][2]string{
		"payload":         {string(must(json.Marshal(signed.Program))), string(canonical(want.Payload))},
		"body":            {string(signer.message), program.Format + "\x00" + want.Body},
		"signature input": {base64.RawURLEncoding.EncodeToString(signer.message), want.SignatureInput},
		"digest":          {signed.Digest.String(), want.Digest.String()},
		"artifact":        {string(signed.Artifact), string(canonical(syntax.Fixtures["base"]))},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s:\n got %s\nwant %s", name, pair[0], pair[1])
		}
	}
}

func TestPublishedVerifyCases(t *testing.T) {
	syntax := readProgramVectors(t).Syntax
	if len(syntax.Cases) != 27 {
		t.Fatalf("found %d cases", len(syntax.Cases))
	}
	for _, c := range syntax.Cases {
		t.Run(c.ID, func(t *testing.T) {
			artifact, pins, context := syntax.Fixtures[c.Artifact], syntax.Common.TrustedKeys.pins(), maps.Clone(syntax.Common.Context)
			if c.KeySet == "none" {
				pins = nil
			}
			if c.OmitContext {
				context = map[string]string{"now": context["now"]}
			}
			maps.Copy(context, c.Overrides)

			got := verdict{ClaimBoundary: program.ClaimBoundary}
			if expected, err := expectedFrom(context); err != nil {
				// Expected holds a parsed time, so a malformed one is refused before Verify is called.
				got.Reason, got.Verified, got.Digest = codeOf(err), true, must(program.Authenticate(artifact, pins)).Digest
			} else if verified, err := program.Verify(artifact, pins, expected); err != nil {
				got.Reason = codeOf(err)
				got.Digest, got.Verified = program.RefusedDigest(err)
			} else {
				got.Accepted, got.Verified, got.Digest, got.AuthorizerID = true, true, verified.Digest, verified.Issuer.ID
			}
			if got != c.Expect {
				t.Errorf("\n got %+v\nwant %+v", got, c.Expect)
			}
		})
	}
}

func TestPublishedPinCases(t *testing.T) {
	vectors := readProgramVectors(t)
	if len(vectors.Runtime.Configurations) != 4 {
		t.Fatalf("found %d cases", len(vectors.Runtime.Configurations))
	}
	for _, c := range vectors.Runtime.Configurations {
		t.Run(c.ID, func(t *testing.T) {
			pins, err := program.ParseStorePolicy(c.Policy)
			wantCode(t, err, c.Expect.Code)
			want := program.ProgramIssuerUntrusted
			if err == nil && bytes.Contains(c.Policy, []byte(`"ACTIVE"`)) {
				want = ""
			}
			_, err = program.Authenticate(vectors.Syntax.Fixtures["base"], pins)
			wantCode(t, err, want)
		})
	}
}

func TestPublishedCanonicalForms(t *testing.T) {
	inputs := must(filepath.Glob(filepath.Join(testenv.Shared(t, "published/jcs/input"), "*.json")))
	if len(inputs) == 0 {
		t.Fatal("found no inputs")
	}
	for _, path := range inputs {
		input, want := must(os.ReadFile(path)), testenv.ReadShared(t, "published/jcs/output/"+filepath.Base(path))
		if got := must(program.Canonicalize(input)); !bytes.Equal(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", path, got, want)
		}
		if got := must(program.DigestOf(jsontext.Value(input))); got != predicate.DigestOf(want) {
			t.Errorf("%s: the digest is not that of the canonical form", path)
		}
	}
}

package keys_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A conformanceCase is one folder of the Sigstore conformance suite.
type conformanceCase struct {
	bundle, artifact, root, key []byte
	identity                    keys.Identity
}

func readConformanceCase(t testing.TB, name string) conformanceCase {
	const suite = "published/sigstore/"
	read := func(file string, fallback []byte) []byte {
		if data, err := os.ReadFile(filepath.Join(testenv.Shared(t, suite+"bundle-verify/"+name), file)); err == nil {
			return data
		}
		return fallback
	}
	const beacon = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main"
	return conformanceCase{
		bundle:   read("bundle.sigstore.json", nil),
		artifact: read("artifact", testenv.ReadShared(t, suite+"bundle-verify/a.txt")),
		root:     read("trusted_root.json", testenv.ReadShared(t, suite+"public-good-trusted_root.json")),
		key:      read("key.pub", nil),
		identity: keys.Identity{
			Subject: strings.TrimSpace(string(read("identity", []byte(beacon)))),
			Issuer:  strings.TrimSpace(string(read("issuer", []byte("https://token.actions.githubusercontent.com")))),
		},
	}
}

func (c conformanceCase) verify(byDigest bool) (*keys.Verified, error) {
	root, err := keys.ParseTrustedRoot(c.root)
	if err != nil {
		return nil, err
	}
	trust := keys.Trust{Root: root, RequireLog: true, RequireTime: true}
	if c.key == nil {
		trust.AcceptIdentity = func(identity keys.Identity) bool { return identity == c.identity }
	} else {
		key, err := keys.ParsePublicKey(c.key)
		if err != nil {
			return nil, err
		}
		trust.Keys = keys.NewKeyring(key)
	}
	signatures, err := keys.ParseSignatures("bundle", c.bundle)
	if err != nil {
		return nil, err
	}
	if byDigest {
		return signatures[0].Verify(trust, keys.MessageWithDigest(predicate.DigestOf(c.artifact)))
	}
	message := keys.NewMessage(signatures...)
	must(message.Write(c.artifact))
	return signatures[0].Verify(trust, message)
}

func TestSigstoreConformance(t *testing.T) {
	bundles, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "published/sigstore/bundle-verify"), "*", "bundle.sigstore.json"))
	if len(bundles) < 47 {
		t.Fatalf("found %d cases, want at least 47", len(bundles))
	}
	for _, path := range bundles {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			c := readConformanceCase(t, name)
			for _, byDigest := range []bool{false, true} {
				verified, err := c.verify(byDigest)
				switch {
				case strings.HasSuffix(name, "_fail"):
					if !reason.IsRefusal(err) {
						t.Errorf("by digest %v: got %v, want a refusal", byDigest, err)
					}
					t.Log(err)
				case err != nil:
					t.Errorf("by digest %v: %v", byDigest, err)
				case !verified.Logged || len(verified.Times) == 0:
					t.Errorf("by digest %v: no log entry or time in %+v", byDigest, verified)
				}
			}
		})
	}
}

// withOnePartLost returns a JSON value once for each of its parts, with that part left out or null.
func withOnePartLost(value any) []any {
	variants := []any{nil}
	switch value := value.(type) {
	case map[string]any:
		variants = append(variants, map[string]any{})
		for name, member := range value {
			for _, variant := range withOnePartLost(member) {
				changed := maps.Clone(value)
				changed[name] = variant
				variants = append(variants, changed)
			}
		}
	case []any:
		if len(value) > 0 {
			for _, variant := range withOnePartLost(value[0]) {
				variants = append(variants, slices.Concat([]any{variant}, value[1:]))
			}
		}
	}
	return variants
}

func TestIncompleteBundlesAndRootsGetAVerdict(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"happy-path-intoto-in-dsse-v3", "rekor2-happy-path", "managed-key-and-trusted-root"} {
		c := readConformanceCase(t, name)
		for _, file := range []*[]byte{&c.bundle, &c.root} {
			var value any
			original, refused := *file, 0
			must(0, json.Unmarshal(original, &value))
			for _, variant := range withOnePartLost(value) {
				*file = must(json.Marshal(variant))
				if _, err := c.verify(false); reason.IsRefusal(err) {
					refused++
				} else if err != nil {
					t.Errorf("%s: %v for %s", name, err, *file)
				}
			}
			if *file = original; refused < 10 {
				t.Errorf("%s: only %d variants were refused", name, refused)
			}
		}
	}
}

package packer

import (
	"cmp"
	"crypto"
	"fmt"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/verifier"
)

// cosignSizeLimit is the largest file that cosign verify-blob-attestation reads.
const cosignSizeLimit = 128 << 20

// emptyTrustedRoot keeps cosign 2 from fetching the public one, which a key has no use for.
const emptyTrustedRoot = `{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`

// StockFiles are the paths that a stock command names.
type StockFiles struct {
	// Signed is the archive or the plain file.
	Signed string
	// PublicKey holds the key as PEM. If it is empty, the command first writes such a file.
	PublicKey string
	// TrustedRoot serves a keyless signature. The default is trusted_root.json.
	TrustedRoot string
}

// StockCommand returns one line of POSIX shell that checks the signature offline, with cosign,
// ssh-keygen or openssl. The bundle is nil for a plain file. A signature on the manifest is checked
// against the manifest in the archive, which leaves the other files unchecked. The result is empty
// for a bare envelope, whose subject is not known.
func (s Signature) StockCommand(bundle *verifier.Bundle, paths StockFiles) string {
	var steps []string
	signed := pathWord(paths.Signed)
	if s.Subject == SubjectManifest {
		extracted := pathWord(s.tag() + ManifestSuffix)
		steps = append(steps, fmt.Sprintf("tar -xzOf - -- %s < %s > %s", text.ShellWord(bundle.Name+"/"+predicate.ManifestName), signed, extracted))
		signed = extracted
	}
	if s.Format != keys.SSH && s.Identity == nil && paths.PublicKey == "" {
		paths.PublicKey = s.tag() + ".pem"
		lines := strings.ReplaceAll(strings.TrimSpace(string(s.Key.PEM())), "\n", "' '")
		steps = append(steps, fmt.Sprintf(`printf '%%s\n' '%s' > %s`, lines, paths.PublicKey))
	}
	switch s.Format {
	case keys.SSH:
		steps = append(steps, s.sshSteps(signed)...)
	case keys.Raw:
		steps = append(steps, s.opensslStep(signed, pathWord(paths.PublicKey)))
	case keys.Sigstore, keys.Legacy:
		steps = append(steps, s.cosignStep(bundle, signed, paths))
	default:
		return ""
	}
	return strings.Join(steps, " && ")
}

func (s Signature) cosignStep(bundle *verifier.Bundle, signed string, paths StockFiles) string {
	words := []string{"cosign", "verify-blob"}
	if s.Subject == SubjectStatement {
		words = []string{"cosign", "verify-blob-attestation", "--type", predicate.Type}
		if bundle.ArchiveSize > cosignSizeLimit {
			// A digest written out here would check the signature, but not the partner's copy.
			signed = `--digestAlg sha256 --digest "$(openssl dgst -sha256 -r < ` + signed + ` | cut -c1-64)"`
		}
	}
	switch {
	case s.Identity != nil:
		words = append(words, "--new-bundle-format", "--trusted-root", pathWord(cmp.Or(paths.TrustedRoot, "trusted_root.json")),
			"--certificate-identity", text.ShellWord(s.Identity.Subject), "--certificate-oidc-issuer", text.ShellWord(s.Identity.Issuer))
		if s.claims.Timestamped {
			words = append(words, "--use-signed-timestamps") // The second version of the log gives no time.
		}
	case s.Format == keys.Sigstore:
		words = append([]string{"echo", text.ShellWord(emptyTrustedRoot), "|"}, append(words, "--trusted-root", "/dev/stdin")...)
		fallthrough
	default:
		words = append(words, "--key", pathWord(paths.PublicKey), "--insecure-ignore-tlog")
	}
	if s.hash > crypto.SHA256 {
		words = append(words, "--signature-digest-algorithm", hashWord(s.hash))
	}
	return strings.Join(append(words, "--bundle", pathWord(s.Path), signed), " ")
}

func (s Signature) sshSteps(signed string) []string {
	principal, line := "signer", "signer "+s.Key.SSH()
	// ssh-keygen does not match a certificate's signature with a line for its key.
	if certificate := s.claims.Certificate; certificate != nil && len(certificate.Principals) > 0 {
		principal, line = certificate.Principals[0], "* cert-authority "+certificate.Authority.SSH()
	}
	allowed := s.tag() + ".allowed_signers"
	return []string{
		fmt.Sprintf("echo %s > %s", text.ShellWord(line), allowed),
		fmt.Sprintf("ssh-keygen -Y verify -f %s -I %s -n %s -s %s < %s",
			allowed, text.ShellWord(principal), text.ShellWord(s.claims.Namespace), pathWord(s.Path), signed),
	}
}

func (s Signature) opensslStep(signed, key string) string {
	if s.Key.Type() == keys.Ed25519 {
		return fmt.Sprintf("openssl pkeyutl -verify -rawin -pubin -inkey %s -sigfile %s -in %s", key, pathWord(s.Path), signed)
	}
	return fmt.Sprintf("openssl dgst -%s -verify %s -signature %s %s", hashWord(s.hash), key, pathWord(s.Path), signed)
}

func hashWord(h crypto.Hash) string { return fmt.Sprint("sha", 8*h.Size()) }

// pathWord quotes a path, and keeps it from being read as an option.
func pathWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return text.ShellWord(path)
}

package packer

import (
	"bytes"
	"crypto/x509"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// keyText matches a private key with its body, also inside a JSON or YAML string, and not a mere mention of one.
var keyText = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)? ?-{4,5}(\s|\\[nr])*([A-Za-z0-9+/]{32}|Proc-Type:|Version:|Comment:)` +
		`|AGE-SECRET-KEY-1[A-Z0-9]{58}|PuTTY-User-Key-File-\d: `)
})

// secretByName says what kind of secret a file's name gives away, if any.
func secretByName(file string) string {
	name := strings.ToLower(path.Base(file))
	switch extension := path.Ext(name); {
	case extension == ".env", strings.HasPrefix(name, ".env.") && !slices.Contains([]string{".example", ".sample", ".template", ".dist"}, extension):
		return "a .env file"
	case extension == ".p12", extension == ".pfx":
		return "a private key store"
	default:
		return ""
	}
}

// holdsPrivateKey looks at the start of a file.
func holdsPrivateKey(start []byte) bool {
	// Only UTF-16 needs decoding, and its mark starts with one of these. Copying every file would be slow.
	if len(start) > 0 && start[0] >= 0xfe {
		start, _ = text.Decode(start)
	}
	// A plain search first: it is far faster than the pattern.
	for _, sign := range [...]string{"PRIVATE KEY", "KEY-1", "PuTTY"} {
		if bytes.Contains(start, []byte(sign)) {
			return keyText().Match(start)
		}
	}
	const derSequence = "\x30"
	if !bytes.HasPrefix(start, []byte(derSequence)) {
		return false
	}
	_, pkcs8 := x509.ParsePKCS8PrivateKey(start)
	_, pkcs1 := x509.ParsePKCS1PrivateKey(start)
	_, sec1 := x509.ParseECPrivateKey(start)
	return pkcs8 == nil || pkcs1 == nil || sec1 == nil
}

func (o Options) allowsSecret(file string) bool {
	return slices.ContainsFunc(o.AllowSecrets, func(allowed string) bool { return path.Clean(allowed) == file })
}

func secretFound(file, what string) error {
	return reason.Refuse(SecretFound, "%q is %s, which partners would receive", file, what).
		WithHint("move it away, list it in %s, or pass --allow-secret %s", ignoreFileName, text.ShellWord(file))
}

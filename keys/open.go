package keys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/reason"
)

// OpenOptions give [Open] what it may need from its surroundings.
type OpenOptions struct {
	// Password is called once, and only if the key is encrypted.
	Password func() ([]byte, error)
	// Getenv looks up the NAME of env://NAME, and SSH_AUTH_SOCK. If it is nil, none is set.
	Getenv func(name string) string
}

func (o OpenOptions) getenv(name string) string {
	if o.Getenv == nil {
		return ""
	}
	return o.Getenv(name)
}

// Open returns the signer that a reference names:
//
//   - the path of a cosign, PEM or OpenSSH private key, encrypted or not;
//   - an SSH public key or certificate, or its path, for a key in the SSH agent. A certificate in
//     KEY-cert.pub that the agent cannot serve is used with the private key in KEY;
//   - env://NAME, for a variable that holds any of those files;
//   - NAME://..., for the plugin sigstore-kms-NAME on PATH.
func Open(ctx context.Context, ref string, opts OpenOptions) (Signer, error) {
	data, plugin, err := resolve(ctx, ref, opts)
	if err != nil || plugin != nil {
		return plugin, err
	}
	signer, err := Load(ctx, data, opts)
	if private, ok := strings.CutSuffix(ref, "-cert.pub"); ok && reason.Is(err, SignerUnavailable) {
		if key, unreadable := files.Read(private, MaxKeyFileSize); unreadable == nil {
			signer, err = loadCertified(ctx, key, data, opts)
		}
	}
	return signer, named(ref, err)
}

// OpenPublic returns the public half of what [Open] takes, or of a public key in any form. A key
// that is public already needs neither agent nor password.
func OpenPublic(ctx context.Context, ref string, opts OpenOptions) (PublicKey, error) {
	data, plugin, err := resolve(ctx, ref, opts)
	switch {
	case err != nil:
		return PublicKey{}, err
	case plugin != nil:
		return plugin.Public(), nil
	}
	key, err := LoadPublic(ctx, data, opts)
	return key, named(ref, err)
}

// resolve returns the contents of a key file, or else a plugin.
func resolve(ctx context.Context, ref string, opts OpenOptions) ([]byte, Signer, error) {
	// CI secrets are often kept in base64. An error about such a path would print the key.
	if decoded, _ := decodeBase64([]byte(ref)); isPrivate([]byte(ref)) || isPrivate(decoded) {
		return nil, nil, reason.Misuse("a private key was given where its name belongs").
			WithHint("put the key in a variable and name it as env://NAME")
	}
	if name, ok := strings.CutPrefix(ref, "env://"); ok {
		value := opts.getenv(name)
		if value == "" {
			return nil, nil, reason.Misuse("the variable %.80s is empty or not set", name).WithHint("set it to the contents of the key file")
		}
		return []byte(value), nil, nil
	}
	if scheme, _, ok := strings.Cut(ref, "://"); ok && scheme != "" && !strings.ContainsAny(scheme, `/\ `) {
		plugin, err := openPlugin(ctx, scheme, ref)
		return nil, plugin, named(ref, err)
	}
	if _, err := parseSSHLine([]byte(ref)); err == nil {
		return []byte(ref), nil, nil
	}
	data, err := files.Read(ref, MaxKeyFileSize)
	return data, nil, err
}

func named(ref string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.200s: %w", ref, err)
}

func isPrivate(decoded []byte) bool { return bytes.Contains(decoded, []byte("PRIVATE KEY-----")) }

// LoadPublic is [OpenPublic] for the contents of a key file.
func LoadPublic(ctx context.Context, data []byte, opts OpenOptions) (PublicKey, error) {
	if !isPrivate(armoredText(data)) {
		return ParsePublicKey(data)
	}
	signer, err := Load(ctx, data, opts)
	if err != nil {
		return PublicKey{}, err
	}
	return signer.Public(), nil
}

// Load is [Open] for the contents of a key file.
func Load(ctx context.Context, data []byte, opts OpenOptions) (Signer, error) {
	data = armoredText(data)
	if isPrivate(data) {
		return loadPrivate(ctx, data, opts)
	}
	if identity, err := parseSSHLine(data); err == nil {
		return openAgent(ctx, identity, opts)
	} else if errors.Is(err, errPuTTY) {
		return nil, err
	}
	if _, err := ParsePublicKey(data); err == nil {
		return nil, reason.Refuse(InvalidKey, "this is a public key, which cannot sign").WithHint("give the private key")
	}
	return nil, reason.Refuse(InvalidKey, "not a private key").
		WithHint("give a cosign, PEM or OpenSSH key, or make one with 'fluxseal key generate'")
}

// loadCertified returns a signer for a private key that presents the given certificate.
func loadCertified(ctx context.Context, private, certificate []byte, opts OpenOptions) (Signer, error) {
	identity, err := parseSSHLine(armoredText(certificate))
	if err != nil {
		return nil, err
	}
	signer, err := Load(ctx, private, opts)
	if err != nil {
		return nil, err
	}
	local, isLocal := signer.(*localSigner)
	if certified, ok := identity.(*ssh.Certificate); !ok || !isLocal || ssh.FingerprintSHA256(certified.Key) != local.public.Fingerprint() {
		return nil, reason.Refuse(InvalidKey, "this is no certificate for the private key beside it").
			WithHint("have the key certified again, or add key and certificate to the agent with ssh-add")
	}
	local.identity = identity
	return local, nil
}

// IsKeyFile reports whether data holds a private key, even a damaged one, or is a public key.
func IsKeyFile(data []byte) bool {
	_, notPublic := ParsePublicKey(data)
	return isPrivate(armoredText(data)) || notPublic == nil || errors.Is(notPublic, errPuTTY)
}

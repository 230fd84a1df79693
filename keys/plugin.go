package keys

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"os/exec"

	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"github.com/fluxseal/fluxseal/reason"
)

// A pluginSigner signs through a sigstore-kms-* program.
type pluginSigner struct {
	program string
	client  signature.Signer
	public  PublicKey
}

func openPlugin(ctx context.Context, scheme, ref string) (Signer, error) {
	s := &pluginSigner{program: cliplugin.PluginBinaryPrefix + scheme}
	var err error
	s.client, err = cliplugin.LoadSignerVerifier(ctx, ref, crypto.SHA256)
	if errors.Is(err, exec.ErrNotFound) {
		return nil, reason.CannotCheck(SignerUnavailable, "there is no program %s on PATH", s.program).
			WithHint("install that plugin; every NAME:// key but env:// is served by one")
	}
	if err != nil {
		return nil, s.failure(ctx, err)
	}
	key, err := guarded(SignerUnavailable, func() (crypto.PublicKey, error) { return s.client.PublicKey(options.WithContext(ctx)) })
	if err != nil {
		return nil, s.failure(ctx, err)
	}
	if s.public, err = NewPublicKey(key); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *pluginSigner) Public() PublicKey { return s.public }

// Sign sends the whole message, as cosign does, so that the plugin can apply rules of its own.
func (s *pluginSigner) Sign(ctx context.Context, message []byte) ([]byte, error) {
	return s.request(ctx, message)
}

func (s *pluginSigner) signDigest(ctx context.Context, digest []byte) ([]byte, error) {
	return s.request(ctx, nil, options.WithDigest(digest), options.WithCryptoSignerOpts(crypto.SHA256))
}

func (s *pluginSigner) request(ctx context.Context, message []byte, opts ...signature.SignOption) ([]byte, error) {
	value, err := guarded(SignerUnavailable, func() ([]byte, error) {
		return s.client.SignMessage(bytes.NewReader(message), append(opts, options.WithContext(ctx))...)
	})
	if err != nil {
		return nil, s.failure(ctx, err)
	}
	return value, nil
}

func (s *pluginSigner) failure(ctx context.Context, err error) error {
	return cmp.Or[error](ctx.Err(), reason.CannotCheck(SignerUnavailable, "%s: %.500s", s.program, err.Error()))
}

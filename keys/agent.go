package keys

import (
	"bytes"
	"cmp"
	"context"
	"encoding/asn1"
	"io"
	"net"
	"os"
	"runtime"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/fluxseal/fluxseal/reason"
)

// maxAgentMessage leaves room for the key within the 256 KiB that OpenSSH's agent takes in a request.
const maxAgentMessage = 240 << 10

// An agentSigner signs through an SSH agent. It connects for each request, so needs no closing.
type agentSigner struct {
	socket string
	public PublicKey
	// identity is what signatures present. held is what the agent knows: that, or the bare key.
	identity, held ssh.PublicKey
}

func openAgent(ctx context.Context, identity ssh.PublicKey, opts OpenOptions) (Signer, error) {
	public, err := fromSSH(identity)
	if err != nil {
		return nil, err
	}
	s := &agentSigner{socket: opts.getenv("SSH_AUTH_SOCK"), public: public, identity: identity}
	if runtime.GOOS == "windows" {
		s.socket = cmp.Or(s.socket, `\\.\pipe\openssh-ssh-agent`)
	}
	if s.socket == "" {
		return nil, reason.CannotCheck(SignerUnavailable, "this key signs through the SSH agent, and SSH_AUTH_SOCK is not set").
			WithHint("start ssh-agent and add the key with ssh-add, or give the private key file")
	}
	listed, err := askAgent(ctx, s.socket, agent.ExtendedAgent.List)
	if err != nil {
		return nil, err
	}
	for _, key := range []ssh.PublicKey{identity, public.sshKey()} {
		if slices.ContainsFunc(listed, func(held *agent.Key) bool { return bytes.Equal(held.Blob, key.Marshal()) }) {
			s.held = key
			return s, nil
		}
	}
	return nil, reason.CannotCheck(SignerUnavailable, "the SSH agent does not hold the key %s", public).
		WithHint("add it with ssh-add, or give the private key file")
}

func askAgent[T any](ctx context.Context, socket string, request func(agent.ExtendedAgent) (T, error)) (answer T, err error) {
	var conn io.ReadWriteCloser
	if runtime.GOOS == "windows" {
		conn, err = os.OpenFile(socket, os.O_RDWR, 0)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		answer, err = guarded(SignerUnavailable, func() (T, error) { return request(agent.NewClient(conn)) })
	}
	if err != nil {
		return answer, cmp.Or[error](ctx.Err(), reason.CannotCheck(SignerUnavailable, "the SSH agent failed: %s", err.Error()).
			WithHint("check it with 'ssh-add -l'; a security key may be waiting for a touch"))
	}
	return answer, nil
}

func (s *agentSigner) Public() PublicKey { return s.public }

func (s *agentSigner) sshIdentity() ssh.PublicKey { return s.identity }

func (s *agentSigner) signSSH(ctx context.Context, message []byte) (*ssh.Signature, error) {
	return s.request(ctx, message, agent.SignatureFlagRsaSha512)
}

func (s *agentSigner) request(ctx context.Context, message []byte, rsaHash agent.SignatureFlags) (*ssh.Signature, error) {
	if s.public.kind != RSA {
		rsaHash = 0
	}
	return askAgent(ctx, s.socket, func(client agent.ExtendedAgent) (*ssh.Signature, error) {
		return client.SignWithFlags(s.held, message, rsaHash)
	})
}

func (s *agentSigner) Sign(ctx context.Context, message []byte) ([]byte, error) {
	if s.public.IsSecurityKey() {
		return nil, errSecurityKeyFormat()
	}
	if len(message) > maxAgentMessage {
		return nil, reason.CannotCheck(reason.Unsupported, "the SSH agent cannot sign more than %d KiB in this format", maxAgentMessage>>10).
			WithHint("use --format ssh, or give the private key file")
	}
	signature, err := s.request(ctx, message, agent.SignatureFlagRsaSha256)
	if err != nil {
		return nil, err
	}
	if s.public.kind.curve() == nil {
		return signature.Blob, nil
	}
	var pair ecdsaPair
	if err := ssh.Unmarshal(signature.Blob, &pair); err != nil {
		return nil, reason.CannotCheck(SignerUnavailable, "the SSH agent gave a malformed signature: %w", err)
	}
	return asn1.Marshal(pair)
}

func errSecurityKeyFormat() error {
	return reason.Misuse("a security key makes only SSH signatures").WithHint("use --format ssh")
}

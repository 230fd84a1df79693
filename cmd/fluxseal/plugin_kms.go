package main

import (
	"context"
	"crypto"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

const (
	kmsProgram = "sigstore-kms-fluxseal"
	kmsScheme  = "fluxseal://"
)

func calledAsKMSPlugin(argv []string) bool {
	return strings.TrimSuffix(strings.ToLower(filepath.Base(argv[0])), ".exe") == kmsProgram
}

// kmsPlugin answers one call of a Sigstore client.
func (a *app) kmsPlugin(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return reason.Misuse("%s is run by cosign, not by hand", kmsProgram).WithHint("give cosign --key %sKEY-ID, and set FLUXSEAL_POLICY", kmsScheme)
	}
	var reply common.PluginResp
	failure := reason.Of(a.answerKMS(ctx, args[0], args[1], &reply))
	if failure != nil {
		if reply.VerifySignature != nil {
			a.printError(failure) // For an attestation, cosign drops the reply's text.
		}
		var message strings.Builder
		(&app{stderr: &message}).printError(failure)
		reply = common.PluginResp{ErrorMessage: strings.TrimSpace(message.String())}
	}
	if err := json.NewEncoder(a.stdout).Encode(reply); err != nil || failure == nil {
		return err
	}
	return exitError(failure.Kind)
}

func (a *app) answerKMS(ctx context.Context, version, encoded string, reply *common.PluginResp) error {
	if version != common.ProtocolVersion {
		return reason.CannotCheck(reason.Unsupported, "the plugin protocol %.20q is not %s", version, common.ProtocolVersion)
	}
	var request common.PluginArgs
	if err := json.Unmarshal([]byte(encoded), &request); err != nil || request.InitOptions == nil || request.MethodArgs == nil {
		return reason.Misuse("the request is not that of a Sigstore KMS client")
	}
	keyID := strings.TrimPrefix(request.InitOptions.KeyResourceID, kmsScheme)
	recording := a.recordTo(ctx, &ledgerFlags{required: true})
	defer recording.close()
	v, err := a.pluginVerifier(recording)
	if err != nil {
		return err
	}
	switch method := request.MethodName; {
	case method == common.PublicKeyMethodName:
		key, err := v.PublicKey(ctx, keyID)
		reply.PublicKey = &common.PublicKeyResp{PublicKeyPEM: key.PEM()}
		return err
	case method == common.SignMessageMethodName && request.SignMessage != nil && request.SignMessage.SignOptions != nil:
		message, err := a.kmsMessage(request.SignMessage.SignOptions.MessageOptions)
		if err != nil {
			return err
		}
		reply.SignMessage = &common.SignMessageResp{}
		reply.SignMessage.Signature, err = v.SignMessage(ctx, keyID, message, func(key keys.PublicKey) (keys.Signer, error) { return a.openPluginKey(ctx, key) })
		return err
	case method == common.VerifySignatureMethodName && request.VerifySignature != nil && request.VerifySignature.VerifyOptions != nil:
		message, err := a.kmsMessage(request.VerifySignature.VerifyOptions.MessageOptions)
		if err != nil {
			return err
		}
		reply.VerifySignature = &common.VerifySignatureResp{}
		_, err = v.CheckMessage(ctx, keyID, message, request.VerifySignature.Signature)
		return err
	}
	return reason.CannotCheck(reason.Unsupported, "the plugin does not answer %.40q", request.MethodName).
		WithHint("it signs and verifies with keys that 'fluxseal key generate' made and 'fluxseal policy add' listed")
}

func (a *app) kmsMessage(options common.MessageOptions) (verifier.PluginMessage, error) {
	message := verifier.PluginMessage{Body: a.stdin}
	if options.Digest == nil || len(*options.Digest) == 0 {
		return message, nil
	}
	if len(*options.Digest) != len(message.Digest) || options.HashFunc != nil && *options.HashFunc != crypto.SHA256 && *options.HashFunc != 0 {
		return message, reason.CannotCheck(reason.Unsupported, "the request's digest is not SHA-256").WithHint("use a P-256 or RSA key")
	}
	message.Digest = predicate.Digest(*options.Digest)
	return message, nil
}

// openPluginKey opens the private key that the environment names, or else asks the SSH agent.
func (a *app) openPluginKey(ctx context.Context, public keys.PublicKey) (keys.Signer, error) {
	switch ref := os.Getenv("FLUXSEAL_KEY"); {
	case ref == stdinName || strings.HasPrefix(ref, kmsScheme):
		return nil, reason.Misuse("FLUXSEAL_KEY must name the private key itself")
	case ref != "":
		return a.openKey(ctx, ref)
	}
	signer, err := a.openKey(ctx, public.SSH())
	if err != nil {
		return nil, reason.CannotCheck(keys.SignerUnavailable, "no private key for %s", public).
			WithHint("set FLUXSEAL_KEY to its file, or add it to the SSH agent")
	}
	return signer, nil
}

// pluginVerifier serves both plugin faces, whose callers pass on no flags.
func (a *app) pluginVerifier(recording *recording) (*verifier.Verifier, error) {
	var flags policyFlags
	if !flags.given() || flags.file() == stdinName {
		return nil, reason.Misuse("no key policy was named").WithHint("set FLUXSEAL_POLICY to the policy file's full path")
	}
	return a.policyVerifier(&flags, recording)
}

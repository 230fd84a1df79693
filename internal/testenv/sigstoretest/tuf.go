package sigstoretest

import (
	"crypto"
	"encoding/hex"
	"testing/fstest"
	"time"

	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/theupdateframework/go-tuf/v2/metadata"
)

// publish returns the files of a TUF repository with one key for every role, and sets TUFRoot.
func (s *Instance) publish() fstest.MapFS {
	repository := fstest.MapFS{}
	expires := time.Now().AddDate(0, 0, 1).UTC()
	signer := must(signature.LoadSigner(s.tufKey, crypto.SHA256))

	targets := metadata.Targets(expires)
	for name, data := range map[string][]byte{"trusted_root.json": s.TrustedRoot, "signing_config.v0.2.json": s.SigningConfig(1)} {
		target := must(metadata.TargetFile().FromBytes(name, data, "sha256"))
		targets.Signed.Targets[name] = target
		repository["targets/"+hex.EncodeToString(target.Hashes["sha256"])+"."+name] = &fstest.MapFile{Data: data}
	}
	root := metadata.Root(expires)
	for _, role := range metadata.TOP_LEVEL_ROLE_NAMES {
		must(0, root.Signed.AddKey(must(metadata.KeyFromPublicKey(s.tufKey.Public())), role))
	}
	s.TUFRoot = signRole(root, signer)
	repository["1.root.json"] = &fstest.MapFile{Data: s.TUFRoot}
	repository["1.targets.json"] = &fstest.MapFile{Data: signRole(targets, signer)}
	repository["1.snapshot.json"] = &fstest.MapFile{Data: signRole(metadata.Snapshot(expires), signer)}
	repository["timestamp.json"] = &fstest.MapFile{Data: signRole(metadata.Timestamp(expires), signer)}
	return repository
}

func signRole[T metadata.Roles](role *metadata.Metadata[T], signer signature.Signer) []byte {
	must(role.Sign(signer))
	return must(role.ToBytes(false))
}

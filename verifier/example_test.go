package verifier_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

func ExampleVerifier_Archive() {
	ctx := context.Background()
	key := signerNamed("release") // A real program calls keys.Open.

	// The publisher packs and signs.
	var archive bytes.Buffer
	packed, err := packer.PackFS(ctx, os.DirFS("../examples/library-renewals"), &archive, packer.Options{Name: "renewals-1.0"})
	if err != nil {
		log.Fatal(err)
	}
	signed, err := keys.Sign(ctx, key, keys.SSH, keys.MessageOf(packed.Bundle.ManifestBytes), keys.SignOptions{})
	if err != nil {
		log.Fatal(err)
	}

	// The partner has pinned the key. A real program gives a Ledger, which remembers revocations.
	pinned, err := policy.Parse(fmt.Appendf(nil, "{version: 1, name: acme, keys: [{id: release, owner: acme, public_key: %s}]}", key.Public().SSH()))
	if err != nil {
		log.Fatal(err)
	}
	v, err := verifier.New(pinned, verifier.Options{NoLedger: true})
	if err != nil {
		log.Fatal(err)
	}
	signatures := []verifier.SignatureFile{{Name: "release.sig", Data: signed.File}}
	result, err := v.Archive(ctx, bytes.NewReader(archive.Bytes()), signatures, verifier.ArchiveOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Name, "is signed by", result.Owners)

	_, err = v.Archive(ctx, bytes.NewReader(archive.Bytes()[:1000]), signatures, verifier.ArchiveOptions{})
	fmt.Println("cut short:", reason.Of(err).Code, reason.IsRefusal(err))
	// Output:
	// renewals-1.0 is signed by [acme]
	// cut short: archive_malformed true
}

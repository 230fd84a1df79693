package keys_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

func Example() {
	ctx := context.Background()
	password := []byte("correct horse")
	keyFile, public, err := keys.Generate(keys.P256, password)
	if err != nil {
		log.Fatal(err)
	}
	signer, err := keys.Load(ctx, keyFile, keys.OpenOptions{Password: func() ([]byte, error) { return password, nil }})
	if err != nil {
		log.Fatal(err)
	}
	signed, err := keys.Sign(ctx, signer, keys.Sigstore, keys.MessageOf([]byte("release 1.4.0")), keys.SignOptions{})
	if err != nil {
		log.Fatal(err)
	}

	// The partner has pinned the public key, and reads the signature before the file.
	trust := keys.Trust{Keys: keys.NewKeyring(public)}
	signatures, err := keys.ParseSignatures("release.sigstore.json", signed.File)
	if err != nil {
		log.Fatal(err)
	}
	for _, received := range []string{"release 1.4.0", "release 6.6.6"} {
		message := keys.NewMessage(signatures...)
		if _, err := io.Copy(message, strings.NewReader(received)); err != nil {
			log.Fatal(err)
		}
		if verified, err := signatures[0].Verify(trust, message); err != nil {
			fmt.Println(received, "is refused:", reason.Of(err).Code)
		} else {
			fmt.Println(received, "is signed by the", verified.Key.Type(), "key")
		}
	}
	// Output:
	// release 1.4.0 is signed by the p256 key
	// release 6.6.6 is refused: bad_signature
}

func ExampleCheckPurpose() {
	_, err := keys.CheckPurpose([]byte("SSHSIG\x00\x00\x00\x03git"))
	fmt.Println(err)
	// Output: the bytes begin like the signing input of an SSH signature, and one signature must not serve both
}

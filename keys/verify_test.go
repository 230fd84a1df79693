package keys_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const inToto = "application/vnd.in-toto+json"

var allFormats = []keys.Format{keys.Sigstore, keys.SSH, keys.Raw, keys.Legacy, keys.Envelope}

func TestEveryTypeInEveryFormat(t *testing.T) {
	for _, kind := range allTypes {
		signer, strangers := newSigner(kind), []keys.Signer{newSigner(keys.Ed25519)}
		for range 3 {
			strangers = append(strangers, newSigner(keys.P256), newSigner(keys.P384), newSigner(keys.P521))
		}
		for _, format := range allFormats {
			t.Run(fmt.Sprint(kind, " ", format), func(t *testing.T) {
				file, trust := sign(t, signer, format, blob), trusting(append(strangers, signer)...)
				forms := map[string][]byte{"binary": file}
				if format == keys.Raw {
					file = []byte(base64.StdEncoding.EncodeToString(file)[:40] + " \n" + base64.StdEncoding.EncodeToString(file)[40:] + "\n")
				}
				maps.Copy(forms, asSaved(file))
				for saved, data := range forms {
					if verified, err := verify(data, trust, blob); err != nil || verified.Key != signer.Public() {
						t.Errorf("%s: got %+v, %v", saved, verified, err)
					}
				}
				if _, err := verify(file, trust, []byte("release notes\r\n")); !reason.IsRefusal(err) {
					t.Errorf("other bytes: %v", err)
				}
				wantRefusal(t, file, trusting(strangers...), keys.UnknownSigner)
				wantRefusal(t, file, keys.Trust{}, keys.UnknownSigner)

				signature := must(keys.ParseSignatures("file", file))[0]
				_, err := signature.Verify(trust, keys.MessageWithDigest(predicate.DigestOf(blob)))
				if kind == keys.Ed25519 && format != keys.SSH && format != keys.Envelope {
					wantCode(t, err, reason.Unsupported)
				} else if err != nil || signature.Format() != format {
					t.Errorf("by digest, read as %s: %v", signature.Format(), err)
				}
			})
		}
	}
}

// Some bytes carry no meaning, such as the hint, but none may change who signed what.
func TestNoDamageChangesTheResult(t *testing.T) {
	t.Parallel()
	signer := newSigner(keys.P256)
	trust := trusting(signer)
	for _, format := range allFormats {
		file := sign(t, signer, format, blob)
		want := must(verify(file, trust, blob))
		for i := range file {
			flipped := slices.Clone(file)
			flipped[i] ^= 1
			for _, damaged := range [][]byte{flipped, file[:i]} {
				got, err := verify(damaged, trust, blob)
				if err != nil && !reason.IsRefusal(err) || err == nil && (got.Key != want.Key || !bytes.Equal(got.Statement, want.Statement)) {
					t.Fatalf("%s, byte %d: got %+v, %v", format, i, got, err)
				}
			}
		}
	}
}

func TestVerifyNamesTheMessage(t *testing.T) {
	signer := newSigner(keys.P384)
	for _, format := range allFormats {
		signatures := must(keys.ParseSignatures("file", sign(t, signer, format, blob)))
		streamed := keys.NewHashedMessage(func() predicate.Digest { return predicate.DigestOf(blob) }, signatures...)
		must(streamed.Write(blob))
		verified, err := signatures[0].Verify(trusting(signer), keys.MessageOf([]byte("one")), streamed, keys.MessageOf([]byte("three")))
		if err != nil || verified.Message != streamed {
			t.Errorf("%s: got %+v, %v", format, verified, err)
		}
		_, err = signatures[0].Verify(trusting(signer))
		wantCode(t, err, reason.InvalidUsage)
		if _, err = signatures[0].VerifyStatementUnsafe(trusting(signer)); format != keys.Envelope {
			wantCode(t, err, keys.WrongPurpose)
		} else if err != nil {
			t.Errorf("with no message: %v", err)
		}
	}
}

func TestHintsOnlyOrderCandidates(t *testing.T) {
	for _, kind := range []keys.Type{keys.P256, keys.Ed25519} {
		signers := []keys.Signer{newSigner(kind), newSigner(kind), newSigner(kind), newSigner(kind)}
		other := signers[0].Public().ID()
		for _, hint := range []string{"", "junk", base64.StdEncoding.EncodeToString(other[:])} {
			file := edited(sign(t, signers[3], keys.Sigstore, blob), func(b *protobundle.Bundle) { b.GetVerificationMaterial().GetPublicKey().Hint = hint })
			if verified, err := verify(file, trusting(signers...), blob); err != nil || verified.Key != signers[3].Public() {
				t.Errorf("%s, hint %q: got %+v, %v", kind, hint, verified, err)
			}
		}
	}
}

func TestUnnamedKeyIsAlwaysFound(t *testing.T) {
	var signers []keys.Signer
	for range 100 {
		signers = append(signers, newSigner(keys.P256))
	}
	trust := trusting(signers...)
	for _, signer := range signers {
		if verified, err := verify(sign(t, signer, keys.Raw, blob), trust, blob); err != nil || verified.Key != signer.Public() {
			t.Fatalf("got %+v, %v", verified, err)
		}
	}
}

// envelopeOf signs any payload, as another program might.
func envelopeOf(payloadType string, payload []byte, signers ...keys.Signer) []byte {
	envelope := dsse.Envelope{PayloadType: payloadType, Payload: base64.URLEncoding.EncodeToString(payload)}
	for _, signer := range signers {
		value := must(signer.Sign(context.Background(), dsse.PAE(payloadType, payload)))
		envelope.Signatures = append(envelope.Signatures, dsse.Signature{KeyID: "anything", Sig: base64.URLEncoding.EncodeToString(value)})
	}
	return must(json.Marshal(envelope))
}

func TestStatements(t *testing.T) {
	signer, statement := newSigner(keys.P256), statementAbout(blob)
	trust := trusting(signer)
	file := must(keys.SignStatement(t.Context(), signer, statement, keys.SignOptions{})).File
	if verified, err := verify(file, trust, blob); err != nil || !bytes.Equal(verified.Statement, statement) {
		t.Fatalf("got %+v, %v", verified, err)
	}
	if again := must(keys.SignStatement(t.Context(), signer, statement, keys.SignOptions{})).File; !bytes.Equal(file, again) {
		t.Error("signing again gave another file")
	}
	wantRefusal(t, envelopeOf(inToto, statementAbout([]byte("other")), signer), trust, keys.WrongSubject)
	wantRefusal(t, envelopeOf("text/plain", statement, signer), trust, keys.WrongPurpose)
	wantRefusal(t, envelopeOf(inToto, statement), trust, keys.MalformedSignature)
	for _, payload := range []string{
		`{}`, "text",
		strings.Replace(string(statement), "Statement/v1", "Statement/v2", 1),
		strings.Replace(string(statement), `"subject"`, `"subject":[],"subject"`, 1),
		strings.Replace(string(statement), `"subject"`, `"object"`, 1),
		strings.Replace(string(statement), `"predicateType"`, `"type"`, 1),
	} {
		wantRefusal(t, envelopeOf(inToto, []byte(payload), signer), trust, keys.WrongPurpose)
		_, err := keys.SignStatement(t.Context(), signer, []byte(payload), keys.SignOptions{})
		wantCode(t, err, keys.WrongPurpose)
	}
	wantRefusal(t, edited(file, func(b *protobundle.Bundle) {
		b.GetDsseEnvelope().Signatures = slices.Repeat(b.GetDsseEnvelope().GetSignatures(), 2)
	}), trust, keys.MalformedSignature)
	wantRefusal(t, withMember(file, "extra", 1), trust, keys.MalformedSignature)
}

func TestStatementLimits(t *testing.T) {
	signer, statement := newSigner(keys.P256), statementAbout(blob)
	crowded := bytes.Replace(statement, []byte(`"subject":[`), []byte(`"subject":[`+strings.Repeat("{},", 1024)), 1)
	wantRefusal(t, envelopeOf(inToto, crowded, signer), trusting(signer), reason.LimitExceeded)
	_, err := keys.SignStatement(t.Context(), signer, append(statement, bytes.Repeat([]byte(" "), keys.MaxSignatureFileSize*3/4)...), keys.SignOptions{})
	wantMessage(t, err, reason.LimitExceeded, "the signature file would be")

	envelope := func(signatures int) string {
		return `{"payloadType":"x","payload":"eA==","signatures":[` + strings.Repeat(`{"sig":"eA=="},`, signatures-1) + `{"sig":"eA=="}]}`
	}
	for _, file := range []string{envelope(keys.MaxSignatures + 1), envelope(1) + envelope(keys.MaxSignatures)} {
		_, err := keys.ParseSignatures("file", []byte(file))
		wantCode(t, err, reason.LimitExceeded)
	}
}

func TestDamagedPartsAreMalformed(t *testing.T) {
	signer := newSigner(keys.P256)
	envelope := sign(t, signer, keys.Envelope, blob)
	withDigest := func(digest []byte) []byte {
		return edited(sign(t, signer, keys.Sigstore, blob), func(b *protobundle.Bundle) { b.GetMessageSignature().GetMessageDigest().Digest = digest })
	}
	for _, file := range [][]byte{
		bytes.Replace(envelope, []byte(`"payload":"`), []byte(`"payload":"!`), 1),
		bytes.Replace(envelope, []byte(`"sig":"`), []byte(`"sig":"!`), 1),
		bytes.Replace(envelope, []byte(`}]`), []byte(`},7]`), 1),
		bytes.Replace(sign(t, signer, keys.Legacy, blob), []byte(`}`), []byte(`,"cert":7}`), 1),
		withDigest(nil),
		withDigest([]byte("short")),
	} {
		wantRefusal(t, file, trusting(signer), keys.MalformedSignature)
	}
}

func TestChangedBytesAreToldFromAnUnknownSigner(t *testing.T) {
	signer := newSigner(keys.P256)
	file := sign(t, signer, keys.Sigstore, []byte("other"))
	_, err := verify(file, trusting(signer), blob)
	wantMessage(t, err, keys.BadSignature, signer.Public().String())
	_, err = verify(file, keys.Trust{}, blob)
	wantMessage(t, err, keys.BadSignature, "an unknown key")
}

func TestWhatWasNotKeptGivesNoVerdict(t *testing.T) {
	signer := newSigner(keys.P256)
	file := edited(sign(t, signer, keys.Sigstore, blob), func(b *protobundle.Bundle) {
		sum, stated := sha512.Sum512(blob), b.GetMessageSignature().GetMessageDigest()
		stated.Algorithm, stated.Digest = protocommon.HashAlgorithm_SHA2_512, sum[:]
	})
	_, err := must(keys.ParseSignatures("file", file))[0].Verify(trusting(signer), keys.MessageWithDigest(predicate.DigestOf(blob)))
	wantCode(t, err, reason.Unsupported)

	streamed := keys.NewMessage()
	must(streamed.Write(statementAbout(blob)))
	_, err = keys.Sign(t.Context(), signer, keys.Envelope, streamed, keys.SignOptions{})
	wantCode(t, err, reason.InvalidUsage)
}

func TestOneSignatureOnePurpose(t *testing.T) {
	signer := newSigner(keys.Ed25519)
	encoded := dsse.PAE(inToto, statementAbout(blob))
	login := "\x00\x00\x00\x20" + strings.Repeat("s", 32) + "\x32\x00\x00\x00\x04root"
	for _, input := range []string{
		string(encoded), "DSSEv1 1 x 1 y", string(encoded) + " ", "SSHSIG\x00\x00\x00\x03git", "EP-BOUNDED-EXECUTION-PROGRAM",
		"fluxseal/ledger/1\n", login, "\x00\x00\x00\x20ssh-ed25519-cert-v01@openssh.com\x00\x00\x00\x20",
	} {
		for _, format := range allFormats {
			message := keys.NewMessageToSign(signer, format)
			for i := range len(input) {
				must(message.Write([]byte{input[i]}))
			}
			_, err := keys.Sign(t.Context(), signer, format, message, keys.SignOptions{})
			wantCode(t, err, keys.WrongPurpose)
		}
		_, err := verify(must(signer.Sign(t.Context(), []byte(input))), trusting(signer), []byte(input))
		wantCode(t, err, keys.WrongPurpose)
		if statement, err := keys.CheckPurpose([]byte(input)); input != string(encoded) {
			wantCode(t, err, keys.WrongPurpose)
		} else if err != nil || !bytes.Equal(statement, statementAbout(blob)) {
			t.Errorf("got %q, %v", statement, err)
		}
	}
	if statement, err := keys.CheckPurpose(blob); statement != nil || err != nil {
		t.Errorf("a plain blob: got %q, %v", statement, err)
	}
	_, err := keys.Sign(t.Context(), newSigner(keys.P256), keys.Raw, keys.MessageWithDigest(predicate.DigestOf(encoded)), keys.SignOptions{})
	wantCode(t, err, keys.WrongPurpose)
}

func TestSeveralSignaturesInOneFile(t *testing.T) {
	first, second := newSigner(keys.P256), newSigner(keys.Ed25519)
	one, two := sign(t, first, keys.Sigstore, blob), sign(t, second, keys.Sigstore, blob)
	indented := jsontext.Value(slices.Clone(one))
	must(0, indented.Indent())
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"JSON Lines":           {slices.Concat(one, []byte("\r\n"), two), "file#1 p256, file#2 ed25519, "},
		"indented and joined":  {slices.Concat(indented, two), "file#1 p256, file#2 ed25519, "},
		"a cut line first":     {slices.Concat(one[:50], []byte("\n"), two), "file#1 malformed_signature, file#2 ed25519, "},
		"a lone brace first":   {slices.Concat([]byte("{\n"), two), "file#1 malformed_signature, file#2 ed25519, "},
		"text first":           {slices.Concat([]byte("oops\n"), two), "file#1 malformed_signature, file#2 ed25519, "},
		"bytes last":           {slices.Concat(one, []byte("\xff\xfe\n")), "file#1 p256, file#2 malformed_signature, "},
		"two SSH blocks":       {slices.Concat(sign(t, first, keys.SSH, blob), sign(t, second, keys.SSH, blob)), "file#1 p256, file#2 ed25519, "},
		"an envelope of three": {envelopeOf(inToto, statementAbout(blob), newSigner(keys.P256), first, second), "file#1 unknown_signer, file#2 p256, file#3 ed25519, "},
	} {
		signatures, err := keys.ParseSignatures("file", c.file)
		var got strings.Builder
		for _, signature := range signatures {
			if verified, err := signature.Verify(trusting(first, second), keys.MessageOf(blob)); err != nil {
				fmt.Fprint(&got, signature.Name(), " ", reason.Of(err).Code, ", ")
			} else {
				fmt.Fprint(&got, signature.Name(), " ", verified.Key.Type(), ", ")
			}
		}
		if got.String() != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got.String(), err, c.want)
		}
	}
	if signatures, err := keys.ParseSignatures("file", bytes.Repeat(one, keys.MaxSignatures)); len(signatures) != keys.MaxSignatures {
		t.Errorf("at the limit: %v", err)
	}
	for _, file := range [][]byte{bytes.Repeat(one, keys.MaxSignatures+1), make([]byte, keys.MaxSignatureFileSize+1)} {
		_, err := keys.ParseSignatures("file", file)
		wantCode(t, err, reason.LimitExceeded)
	}
	for _, file := range []string{"", "\n", "{}", "[]", "null", "<html>" + strings.Repeat("not found ", 30), string(indented[:len(indented)-9]), string(first.Public().PEM())} {
		_, err := keys.ParseSignatures("file", []byte(file))
		wantCode(t, err, keys.MalformedSignature)
	}
}

func TestLongListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	list := "[" + strings.Repeat("{},", 1024) + "{}]"
	bundle := func(entries string) string {
		return `{"mediaType":"application/vnd.dev.sigstore.bundle.v0.3+json","verificationMaterial":{"tlogEntries":` + entries + `}}`
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(`{"payloadType":"x","extra":` + list + `}`))
	for _, file := range []string{bundle(list), bundle(`[{"canonicalizedBody":"` + encoded + `"}]`), `{"base64Signature":"` + encoded + `"}`} {
		if _, err := keys.ParseSignatures("file", []byte(file)); !reason.IsRefusal(err) || !strings.Contains(err.Error(), "more than 1024 items") {
			t.Errorf("%.60s: got %v", file, err)
		}
	}
}

func TestOneFileCannotAskForEndlessHashing(t *testing.T) {
	signer, large := newSigner(keys.Ed25519), make([]byte, 5<<20)
	for _, format := range []keys.Format{keys.Sigstore, keys.Legacy} {
		_, err := verify(bytes.Repeat(sign(t, signer, format, large), keys.MaxSignatures), trusting(signer), large)
		wantCode(t, err, reason.LimitExceeded)
	}
}

func TestMessagesTooLargeToHold(t *testing.T) {
	t.Parallel()
	key, large := newKey(keys.Ed25519), make([]byte, keys.MaxWholeMessage+1)
	signer := must(keys.NewSigner(key))
	_, err := keys.Sign(t.Context(), signer, keys.Raw, keys.MessageOf(large), keys.SignOptions{})
	wantCode(t, err, reason.Unsupported)
	_, err = keys.NewMessageToSign(signer, keys.Raw).Write(large)
	wantCode(t, err, reason.Unsupported)
	_, err = verify(must(signer.Sign(t.Context(), large)), trusting(signer), large)
	wantCode(t, err, reason.Unsupported)

	digest, streaming := sha512.Sum512(large), newSigner(keys.P256)
	for name, file := range map[string][]byte{
		"at the limit": sign(t, signer, keys.Raw, large[1:]),
		"Ed25519ph":    must(key.Sign(nil, digest[:], &ed25519.Options{Hash: crypto.SHA512})),
		"SSH":          sign(t, signer, keys.SSH, large),
		"P-256":        sign(t, streaming, keys.Sigstore, large),
	} {
		data := large
		if name == "at the limit" {
			data = large[1:]
		}
		if _, err := verify(file, trusting(signer, streaming), data); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAMessageKnownToBeTooLargeIsNotHeld(t *testing.T) {
	signer := newSigner(keys.Ed25519)
	signatures := must(keys.ParseSignatures("file", sign(t, signer, keys.Raw, blob)))
	for size, held := range map[int64]bool{0: true, keys.MaxWholeMessage: true, keys.MaxWholeMessage + 1: false} {
		message := keys.NewMessage(signatures...)
		message.ExpectSize(size)
		must(message.Write(blob))
		if _, err := signatures[0].Verify(trusting(signer), message); (err == nil) != held {
			t.Errorf("expecting %d bytes: %v", size, err)
		}
	}
}

// An outsideSigner is one that another package wrote, which may announce the wrong key.
type outsideSigner struct {
	keys.Signer
	announced keys.PublicKey
}

func (s outsideSigner) Public() keys.PublicKey { return s.announced }

func TestOutsideSigners(t *testing.T) {
	for _, kind := range []keys.Type{keys.P256, keys.RSA, keys.Ed25519} {
		signer := newSigner(kind)
		for _, format := range allFormats {
			if _, err := verify(sign(t, outsideSigner{signer, signer.Public()}, format, blob), trusting(signer), blob); err != nil {
				t.Errorf("%s %s: %v", kind, format, err)
			}
			_, err := keys.Sign(t.Context(), outsideSigner{signer, newSigner(keys.P256).Public()}, format, keys.MessageOf(statementAbout(blob)), keys.SignOptions{})
			wantCode(t, err, keys.SignerUnavailable)
		}
	}
}

// BenchmarkVerify checks one signature against three messages and 1,000 keys.
func BenchmarkVerify(b *testing.B) {
	for _, kind := range []keys.Type{keys.P256, keys.Ed25519} {
		signers := make([]keys.Signer, 1000)
		for i := range signers {
			signers[i] = newSigner(kind)
		}
		trust := trusting(signers...)
		for _, format := range []keys.Format{keys.Sigstore, keys.SSH, keys.Raw} {
			for who, signer := range map[string]keys.Signer{"trusted": signers[500], "foreign": newSigner(kind)} {
				signature := must(keys.ParseSignatures("file", sign(b, signer, format, blob)))[0]
				b.Run(fmt.Sprint(kind, "/", format, "/", who), func(b *testing.B) {
					for b.Loop() {
						_, err := signature.Verify(trust, keys.MessageOf(blob), keys.MessageOf([]byte("two")), keys.MessageOf([]byte("three")))
						if (err == nil) != (who == "trusted") {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}

package keys_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/fluxseal/fluxseal/internal/testenv/sigstoretest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

var workflow = keys.Identity{Issuer: sigstoretest.Issuer, Subject: sigstoretest.Subject}

func rootOf(instance *sigstoretest.Instance) *keys.TrustedRoot {
	return must(keys.ParseTrustedRoot(instance.TrustedRoot))
}

func trustWorkflow(instance *sigstoretest.Instance) keys.Trust {
	return keys.Trust{Root: rootOf(instance), AcceptIdentity: func(identity keys.Identity) bool { return identity == workflow }}
}

func keylessOptions(instance *sigstoretest.Instance, logVersion uint32) keys.KeylessOptions {
	env := instance.RunnerEnv()
	return keys.KeylessOptions{SigningConfig: instance.SigningConfig(logVersion), Token: keys.GitHubToken(func(name string) string { return env[name] })}
}

// edited returns a Sigstore bundle after a change.
func edited(file []byte, change func(*protobundle.Bundle)) []byte {
	var bundle protobundle.Bundle
	must(0, protojson.Unmarshal(file, &bundle))
	change(&bundle)
	return must(protojson.Marshal(&bundle))
}

func TestKeyless(t *testing.T) {
	instance, other := sigstoretest.Start(t), sigstoretest.Start(t)
	signedAt := time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC)
	instance.SetTime(signedAt) // So the certificates have long expired.
	for _, logVersion := range []uint32{1, 2} {
		signer := must(keys.OpenKeyless(keylessOptions(instance, logVersion)))
		for name, file := range map[string][]byte{
			"blob":      sign(t, signer, keys.Sigstore, blob),
			"statement": must(keys.SignStatement(t.Context(), signer, statementAbout(blob), keys.SignOptions{})).File,
		} {
			t.Run(fmt.Sprintf("%s in log version %d", name, logVersion), func(t *testing.T) {
				trust := trustWorkflow(instance)
				verified, err := verify(file, trust, blob)
				if err != nil || *verified.Identity != workflow || !verified.Logged || !verified.Times[0].Equal(signedAt) {
					t.Fatalf("got %+v, %v", verified, err)
				}
				if _, err := verify(file, trust, []byte("other")); !reason.IsRefusal(err) || !strings.Contains(err.Error(), workflow.Subject) {
					t.Errorf("other bytes: %v", err)
				}
				wantRefusal(t, file, trustWorkflow(other), keys.UnprovenSignature)
				wantRefusal(t, file, keys.Trust{Root: trust.Root}, keys.UnknownSigner)
				wantRefusal(t, file, keys.Trust{Root: trust.Root, AcceptIdentity: func(keys.Identity) bool { return false }}, keys.UnknownSigner)
				wantRefusal(t, file, keys.Trust{AcceptIdentity: trust.AcceptIdentity}, keys.UnknownSigner)
				wantRefusal(t, edited(file, func(b *protobundle.Bundle) { b.VerificationMaterial.TlogEntries = nil }), trust, keys.UnprovenSignature)

				withoutCT := must(keys.ParseTrustedRoot(withMember(instance.TrustedRoot, "ctlogs", []string{})))
				wantRefusal(t, file, keys.Trust{Root: withoutCT, AcceptIdentity: trust.AcceptIdentity}, keys.UnprovenSignature)
				if logVersion == 2 {
					wantRefusal(t, edited(file, func(b *protobundle.Bundle) { b.VerificationMaterial.TimestampVerificationData = nil }), trust, keys.UnprovenSignature)
					return
				}
				if _, err := verify(asLegacy(file), trust, blob); err != nil {
					t.Errorf("as a legacy bundle: %v", err)
				}
				wantRefusal(t, asLegacy(file), trustWorkflow(other), keys.UnprovenSignature)
			})
		}
	}
}

func TestACertificateWithNoIdentityProvesNothing(t *testing.T) {
	instance, key := sigstoretest.Start(t), newKey(keys.P256)
	file := edited(sign(t, must(keys.OpenKeyless(keylessOptions(instance, 1))), keys.Sigstore, blob), func(b *protobundle.Bundle) {
		b.VerificationMaterial.GetCertificate().RawBytes = must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key))
	})
	_, err := verify(file, trustWorkflow(instance), blob)
	wantMessage(t, err, keys.UnprovenSignature, "names no identity")
}

func TestNothingIsSignedUnderACertificateWithNoIdentity(t *testing.T) {
	var signer keys.Signer
	authority := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		leaf := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, signer.Public().Crypto(), newKey(keys.P256)))
		fmt.Fprintf(w, `{"signedCertificateEmbeddedSct":{"chain":{"certificates":[%q]}}}`, armored("CERTIFICATE", leaf))
	}))
	defer authority.Close()
	options := keylessOptions(sigstoretest.Start(t), 1)
	options.SigningConfig = withMember(options.SigningConfig, "caUrls", []any{
		map[string]any{"url": authority.URL, "majorApiVersion": 1, "validFor": map[string]string{"start": "2020-01-01T00:00:00Z"}},
	})
	signer = must(keys.OpenKeyless(options))
	_, err := keys.Sign(t.Context(), signer, keys.Sigstore, keys.MessageOf(blob), keys.SignOptions{})
	wantMessage(t, err, keys.SignerUnavailable, "names no identity")
}

func TestVerifyConcurrently(t *testing.T) {
	instance, signer := sigstoretest.Start(t), newSigner(keys.P384)
	file := append(sign(t, must(keys.OpenKeyless(keylessOptions(instance, 1))), keys.Sigstore, blob), sign(t, signer, keys.Envelope, blob)...)
	trust, message := trustWorkflow(instance), keys.MessageOf(blob)
	trust.Keys = trusting(signer).Keys
	var all sync.WaitGroup
	for _, signature := range slices.Repeat(must(keys.ParseSignatures("file", file)), 4) {
		all.Go(func() {
			if _, err := signature.Verify(trust, message); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func withMember(object []byte, name string, value any) []byte {
	var members map[string]any
	must(0, json.Unmarshal(object, &members))
	members[name] = value
	return must(json.Marshal(members))
}

// asLegacy restates a keyless bundle as cosign 2 writes one by default.
func asLegacy(file []byte) (legacy []byte) {
	edited(file, func(b *protobundle.Bundle) {
		signature := b.GetMessageSignature().GetSignature()
		if envelope := b.GetDsseEnvelope(); envelope != nil {
			signature = must(protojson.Marshal(envelope))
		}
		entry := b.GetVerificationMaterial().GetTlogEntries()[0]
		legacy = must(json.Marshal(map[string]any{
			"base64Signature": signature,
			"cert":            pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.GetVerificationMaterial().GetCertificate().GetRawBytes()}),
			"rekorBundle": map[string]any{
				"SignedEntryTimestamp": entry.GetInclusionPromise().GetSignedEntryTimestamp(),
				"Payload": map[string]any{
					"body": base64.StdEncoding.EncodeToString(entry.GetCanonicalizedBody()), "integratedTime": entry.GetIntegratedTime(),
					"logIndex": entry.GetLogIndex(), "logID": hex.EncodeToString(entry.GetLogId().GetKeyId()),
				},
			},
		}))
	})
	return legacy
}

func TestKeylessFailures(t *testing.T) {
	instance, other := sigstoretest.Start(t), sigstoretest.Start(t)
	signWith := func(change func(*keys.KeylessOptions), format keys.Format) error {
		options := keylessOptions(instance, 1)
		change(&options)
		signer, err := keys.OpenKeyless(options)
		if err == nil {
			_, err = keys.Sign(t.Context(), signer, format, keys.MessageOf(blob), keys.SignOptions{})
		}
		return err
	}
	config := func(data []byte) func(*keys.KeylessOptions) {
		return func(o *keys.KeylessOptions) { o.SigningConfig = data }
	}
	wantCode(t, signWith(config([]byte(`{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json"}`)), keys.Sigstore), keys.InvalidSigningConfig)
	wantCode(t, signWith(config(withMember(instance.SigningConfig(2), "tsaUrls", []string{})), keys.Sigstore), keys.InvalidSigningConfig)
	for _, member := range []string{"caUrls", "rekorTlogUrls"} {
		wantMessage(t, signWith(config(withMember(instance.SigningConfig(1), member, []string{})), keys.Sigstore), keys.InvalidSigningConfig, "it must name")
	}
	wantCode(t, signWith(func(*keys.KeylessOptions) {}, keys.Raw), reason.InvalidUsage)
	wantCode(t, signWith(func(o *keys.KeylessOptions) {
		o.Token = func(context.Context) (string, error) { return "e30.eyJzdWIiOiJ4In0.e30", nil }
	}, keys.Sigstore), keys.SignerUnavailable)
	if n := instance.LogEntries.Load(); n != 0 {
		t.Errorf("%d entries were published by signings that failed early", n)
	}
	wantCode(t, signWith(func(o *keys.KeylessOptions) { o.Root = rootOf(other) }, keys.Sigstore), keys.UnprovenSignature)

	// Opening contacts nothing, so this address is never dialled.
	options := keylessOptions(instance, 1)
	options.SigningConfig = bytes.ReplaceAll(options.SigningConfig, []byte("127.0.0.1"), []byte("ca.invalid"))
	_, err := keys.OpenKeyless(options)
	wantCode(t, err, keys.InvalidSigningConfig)
}

// answering starts a service that has one answer to everything, and returns its URL.
func answering(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestOnlyASoundAnswerGivesAToken(t *testing.T) {
	for address, want := range map[string]reason.Code{
		"unknown:///token": reason.InvalidUsage,
		answering(t, http.StatusForbidden, `{"value":"x"}`):      keys.SignerUnavailable,
		answering(t, http.StatusOK, `{"value":"x","value":"y"}`): keys.SignerUnavailable,
		answering(t, http.StatusOK, `{}`):                        keys.SignerUnavailable,
	} {
		env := map[string]string{"ACTIONS_ID_TOKEN_REQUEST_URL": address, "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "credential"}
		_, err := keys.GitHubToken(func(name string) string { return env[name] })(t.Context())
		wantCode(t, err, want)
	}
}

func TestATimestampForSomethingElseIsNotAttached(t *testing.T) {
	signer := newSigner(keys.P256)
	older := must(keys.Sign(t.Context(), signer, keys.Sigstore, keys.MessageOf([]byte("older")), keys.SignOptions{TimestampURL: sigstoretest.Start(t).TimestampURL}))
	var replaying string
	edited(older.File, func(b *protobundle.Bundle) {
		replaying = answering(t, http.StatusOK, string(b.GetVerificationMaterial().GetTimestampVerificationData().GetRfc3161Timestamps()[0].GetSignedTimestamp()))
	})
	_, err := keys.Sign(t.Context(), signer, keys.Sigstore, keys.MessageOf(blob), keys.SignOptions{TimestampURL: replaying})
	wantMessage(t, err, keys.SignerUnavailable, "for something else")
	_, err = keys.SignStatement(t.Context(), signer, statementAbout(blob), keys.SignOptions{TimestampURL: "unknown:///timestamp"})
	wantCode(t, err, reason.InvalidUsage)
}

func TestTimestampOnKeySignature(t *testing.T) {
	instance, other := sigstoretest.Start(t), sigstoretest.Start(t)
	signedAt := time.Date(2023, 1, 2, 3, 4, 5, 0, time.UTC)
	instance.SetTime(signedAt)
	signer := newSigner(keys.P256)
	stamped := func(data []byte) []byte {
		return must(keys.Sign(t.Context(), signer, keys.Sigstore, keys.MessageOf(data), keys.SignOptions{TimestampURL: instance.TimestampURL})).File
	}
	file, trust := stamped(blob), trusting(signer)
	trust.Root = rootOf(instance)
	if verified, err := verify(file, trust, blob); err != nil || len(verified.Times) != 1 || !verified.Times[0].Equal(signedAt) || verified.Logged {
		t.Fatalf("got %+v, %v", verified, err)
	}
	if n := instance.LogEntries.Load(); n != 0 {
		t.Errorf("a key's signature made %d log entries", n)
	}

	borrowed := edited(file, func(b *protobundle.Bundle) {
		edited(stamped([]byte("older")), func(older *protobundle.Bundle) { b.VerificationMaterial = older.VerificationMaterial })
	})
	for name, c := range map[string]struct {
		file []byte
		root *keys.TrustedRoot
	}{"no root": {file, nil}, "another authority": {file, rootOf(other)}, "another signature's timestamp": {borrowed, trust.Root}} {
		if verified, err := verify(c.file, keys.Trust{Keys: trust.Keys, Root: c.root}, blob); err != nil || len(verified.Times) != 0 {
			t.Errorf("%s: got %+v, %v; want a pass with no time", name, verified, err)
		}
		wantRefusal(t, c.file, keys.Trust{Keys: trust.Keys, Root: c.root, RequireTime: true}, keys.UnprovenSignature)
	}
	trust.RequireLog = true
	wantRefusal(t, file, trust, keys.UnprovenSignature)
}

func TestUnreadableLogEntryProvesNothing(t *testing.T) {
	signer := newSigner(keys.P256)
	file := edited(must(keys.SignStatement(t.Context(), signer, statementAbout(blob), keys.SignOptions{})).File, func(b *protobundle.Bundle) {
		b.VerificationMaterial.TlogEntries = []*protorekor.TransparencyLogEntry{{KindVersion: &protorekor.KindVersion{Kind: "dsse", Version: "0.0.2"}}}
	})
	trust := trusting(signer)
	trust.Root = rootOf(sigstoretest.Start(t))
	if verified, err := verify(file, trust, blob); err != nil || verified.Logged {
		t.Errorf("got %+v, %v; want a pass with no log entry", verified, err)
	}
	trust.RequireLog = true
	wantRefusal(t, file, trust, keys.UnprovenSignature)

	instance := sigstoretest.Start(t)
	keyless := must(keys.OpenKeyless(keylessOptions(instance, 2)))
	file = edited(must(keys.SignStatement(t.Context(), keyless, statementAbout(blob), keys.SignOptions{})).File, func(b *protobundle.Bundle) {
		b.VerificationMaterial.TlogEntries[0].KindVersion = &protorekor.KindVersion{Kind: "dsse", Version: "0.0.2"}
	})
	if _, err := verify(file, trustWorkflow(instance), blob); !reason.IsRefusal(err) || !strings.Contains(err.Error(), "Rekor v2 dsse") {
		t.Errorf("keyless: got %v", err)
	}
}

func TestCancelledWhileWaitingForService(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		cancel()
		<-release
	}))
	defer server.Close()
	defer close(release)
	_, err := keys.Sign(ctx, newSigner(keys.P256), keys.Sigstore, keys.MessageOf(blob), keys.SignOptions{TimestampURL: server.URL})
	wantCode(t, err, reason.Interrupted)
}

func TestFetch(t *testing.T) {
	instance, other := sigstoretest.Start(t), sigstoretest.Start(t)
	fetched, err := keys.Repository{Mirror: instance.Mirror, Root: instance.TUFRoot}.Fetch(t.Context())
	if err != nil || !bytes.Equal(fetched.TrustedRoot, instance.TrustedRoot) || !bytes.Equal(fetched.SigningConfig, instance.SigningConfig(1)) {
		t.Fatalf("got %+v, %v", fetched, err)
	}
	for _, root := range [][]byte{other.TUFRoot, []byte("{}"), nil} {
		_, err = keys.Repository{Mirror: instance.Mirror, Root: root}.Fetch(t.Context())
		wantCode(t, err, keys.InvalidTrustedRoot)
	}
	_, err = keys.Repository{Mirror: instance.Mirror + "/absent", Root: instance.TUFRoot}.Fetch(t.Context())
	wantCode(t, err, reason.IOError)
	_, err = keys.Repository{Mirror: "unknown:///tuf", Root: instance.TUFRoot}.Fetch(t.Context())
	wantCode(t, err, reason.InvalidUsage)
	_, err = keys.ParseTrustedRoot([]byte("{}"))
	wantCode(t, err, keys.InvalidTrustedRoot)
}

package keys

import (
	"bytes"
	"encoding/hex"
	"encoding/pem"
	"errors"

	"github.com/go-json-experiment/json"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/sign"
)

// A legacyBundle is what cosign writes without --new-bundle-format.
type legacyBundle struct {
	// Signature is a bare signature, or the JSON of a whole envelope.
	Signature []byte `json:"base64Signature"`
	// Certificate is the PEM of a certificate or of a public key.
	Certificate []byte       `json:"cert,omitempty"`
	Log         *legacyEntry `json:"rekorBundle,omitzero"`
}

type legacyEntry struct {
	SignedEntryTimestamp []byte
	Payload              struct {
		Body           []byte `json:"body"`
		IntegratedTime int64  `json:"integratedTime"`
		LogIndex       int64  `json:"logIndex"`
		LogID          string `json:"logID"`
	}
}

func marshalLegacy(value []byte) ([]byte, error) { return marshalLine(legacyBundle{Signature: value}) }

func parseLegacy(data []byte) ([]*Signature, error) {
	var file legacyBundle
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, malformed("cosign bundle", err)
	}
	signatures, err := parseRaw(file.Signature)
	if bytes.HasPrefix(file.Signature, []byte("{")) && bytes.Contains(file.Signature, []byte(`"payloadType"`)) {
		if err = checkLengths(file.Signature); err == nil {
			signatures, err = parseEnvelope(file.Signature)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, signature := range signatures {
		signature.format = Legacy
	}
	if file.Log == nil || len(signatures) > 1 {
		return signatures, nil
	}
	logged, err := file.upgrade(signatures[0])
	if err != nil {
		return nil, malformed("cosign bundle", err)
	}
	return []*Signature{logged}, nil
}

// upgrade restates a logged signature as a Sigstore bundle of version 0.1, which holds the same proof.
func (file legacyBundle) upgrade(signature *Signature) (*Signature, error) {
	var body struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Spec       struct {
			Data struct {
				Hash struct {
					Value string `json:"value"`
				} `json:"hash"`
			} `json:"data"`
		} `json:"spec"`
	}
	entry := file.Log.Payload
	bodyErr := json.Unmarshal(entry.Body, &body)
	logID, idErr := hex.DecodeString(entry.LogID)
	digest, digestErr := hex.DecodeString(body.Spec.Data.Hash.Value)
	if err := errors.Join(bodyErr, idErr, digestErr); err != nil {
		return nil, err
	}
	material := &protobundle.VerificationMaterial{
		Content: &protobundle.VerificationMaterial_PublicKey{PublicKey: &protocommon.PublicKeyIdentifier{}},
		TlogEntries: []*protorekor.TransparencyLogEntry{{
			LogIndex:          entry.LogIndex,
			LogId:             &protocommon.LogId{KeyId: logID},
			KindVersion:       &protorekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
			IntegratedTime:    entry.IntegratedTime,
			InclusionPromise:  &protorekor.InclusionPromise{SignedEntryTimestamp: file.Log.SignedEntryTimestamp},
			CanonicalizedBody: entry.Body,
		}},
	}
	if block, _ := pem.Decode(file.Certificate); block != nil && block.Type == "CERTIFICATE" {
		material.Content = &protobundle.VerificationMaterial_Certificate{Certificate: &protocommon.X509Certificate{RawBytes: block.Bytes}}
	}
	var content sign.Content = &sign.PlainData{}
	if signature.envelope != nil {
		content = &sign.DSSEData{Data: signature.envelope.payload, PayloadType: signature.envelope.payloadType}
	}
	upgraded := &protobundle.Bundle{MediaType: "application/vnd.dev.sigstore.bundle+json;version=0.1", VerificationMaterial: material}
	content.Bundle(upgraded, signature.value, digest, algorithmOfSize(len(digest)))
	return fromBundle(upgraded, Legacy)
}

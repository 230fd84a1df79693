package keys

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const inTotoPayloadType = "application/vnd.in-toto+json"

// maxSubjects is sigstore-go's own limit.
const maxSubjects = 1024

// An envelope is the signed part of DSSE (github.com/secure-systems-lab/dsse).
type envelope struct {
	payloadType string
	payload     []byte
	signed      *Message
	subjects    func() ([]predicate.Digest, error)
}

func newEnvelope(payloadType string, payload []byte) *envelope {
	return &envelope{
		payloadType: payloadType,
		payload:     payload,
		signed:      MessageOf(dsse.PAE(payloadType, payload)),
		subjects: sync.OnceValues(func() ([]predicate.Digest, error) {
			if payloadType != inTotoPayloadType {
				return nil, reason.Refuse(WrongPurpose, "the envelope holds a %.80q, not an in-toto Statement", payloadType)
			}
			return subjectsOf(payload)
		}),
	}
}

// subjectsOf checks that a payload is an in-toto Statement, and returns its subjects' SHA-256 digests.
func subjectsOf(payload []byte) ([]predicate.Digest, error) {
	var statement struct {
		Type    string `json:"_type"`
		Subject []struct {
			Digest struct {
				SHA256 string `json:"sha256"`
			} `json:"digest"`
		} `json:"subject"`
		PredicateType string `json:"predicateType"`
	}
	err := json.Unmarshal(payload, &statement)
	switch {
	case err != nil:
	case statement.Type != "https://in-toto.io/Statement/v1" && statement.Type != "https://in-toto.io/Statement/v0.1":
		err = errors.New("its _type is not that of version 1 or 0.1")
	case len(statement.Subject) == 0 || statement.PredicateType == "":
		err = errors.New("it lacks a subject or a predicateType")
	case len(statement.Subject) > maxSubjects:
		return nil, reason.Refuse(reason.LimitExceeded, "the Statement has %d subjects, past the limit of %d", len(statement.Subject), maxSubjects)
	}
	if err != nil {
		return nil, reason.Refuse(WrongPurpose, "the payload is not an in-toto Statement: %.200s", err.Error())
	}
	var digests []predicate.Digest
	for _, subject := range statement.Subject {
		if sum, err := hex.DecodeString(subject.Digest.SHA256); err == nil && len(sum) == len(predicate.Digest{}) {
			digests = append(digests, predicate.Digest(sum))
		}
	}
	return digests, nil
}

// parseEnvelope reads a bare envelope. DSSE tells readers to ignore members that they do not know.
func parseEnvelope(data []byte) ([]*Signature, error) {
	var file dsse.Envelope
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, malformed("DSSE envelope", err)
	}
	payload, err := file.DecodeB64Payload()
	switch {
	case err != nil:
		return nil, malformed("DSSE payload", err)
	case len(file.Signatures) == 0:
		return nil, malformed("DSSE envelope", dsse.ErrNoSignature)
	case len(file.Signatures) > MaxSignatures:
		return nil, errTooManySignatures()
	}
	signed := newEnvelope(file.PayloadType, payload)
	var signatures []*Signature
	for _, entry := range file.Signatures {
		signature := &Signature{format: Envelope, envelope: signed, hint: entry.KeyID}
		if signature.value, err = decodeBase64([]byte(entry.Sig)); err != nil {
			signature.err = malformed("DSSE signature", err)
		}
		signatures = append(signatures, signature)
	}
	return signatures, nil
}

func marshalEnvelope(statement, value []byte, key PublicKey) ([]byte, error) {
	return marshalLine(dsse.Envelope{
		PayloadType: inTotoPayloadType,
		Payload:     base64.StdEncoding.EncodeToString(statement),
		Signatures:  []dsse.Signature{{KeyID: key.Fingerprint(), Sig: base64.StdEncoding.EncodeToString(value)}},
	})
}

// marshalLine writes one line of JSON, so that files can be joined into JSON Lines.
func marshalLine(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	return append(data, '\n'), err
}

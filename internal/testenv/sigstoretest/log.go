package sigstoretest

import (
	"bytes"
	"crypto"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/go-openapi/runtime"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	rekorv2 "github.com/sigstore/rekor-tiles/v2/pkg/generated/protobuf"
	rekornote "github.com/sigstore/rekor-tiles/v2/pkg/note"
	"github.com/sigstore/rekor-tiles/v2/pkg/types/hashedrekord"
	"github.com/sigstore/rekor/pkg/generated/models"
	"github.com/sigstore/rekor/pkg/types"
	_ "github.com/sigstore/rekor/pkg/types/dsse/v0.0.1" // The kinds of entry that clients send.
	_ "github.com/sigstore/rekor/pkg/types/hashedrekord/v0.0.1"
	"github.com/sigstore/rekor/pkg/util"
	"github.com/sigstore/sigstore/pkg/signature"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/fluxseal/fluxseal/internal/strictjson"
)

// Each entry is proven as the one leaf of a tree of its own, which an offline verifier cannot tell
// from a growing log. The entries are checked and encoded by Rekor's own code.

func (s *Instance) logSigner() signature.SignerVerifier {
	return must(signature.LoadECDSASignerVerifier(s.logKey, crypto.SHA256))
}

func (s *Instance) host() string { return must(url.Parse(s.url)).Hostname() }

func (s *Instance) logV1(w http.ResponseWriter, r *http.Request, request []byte) error {
	proposed, err := models.UnmarshalProposedEntry(bytes.NewReader(request), runtime.JSONConsumer())
	if err != nil {
		return err
	}
	entry, err := types.CreateVersionedEntry(proposed)
	if err != nil {
		return err
	}
	body, err := types.CanonicalizeEntry(r.Context(), entry)
	if err != nil {
		return err
	}
	leaf := tlog.RecordHash(body)
	id := hex.EncodeToString(leaf[:])
	logged := map[string]any{"body": body, "integratedTime": s.now().Unix(), "logID": hex.EncodeToString(logID(s.logKey)), "logIndex": 0}
	logged["verification"] = map[string]any{
		"signedEntryTimestamp": sign(s.logKey, must(strictjson.Canonical(logged))),
		"inclusionProof": map[string]any{
			"logIndex": 0, "treeSize": 1, "rootHash": id, "hashes": []string{},
			"checkpoint": string(must(util.CreateAndSignCheckpoint(r.Context(), s.host(), 1, 1, leaf[:], s.logSigner()))),
		},
	}
	s.LogEntries.Add(1)
	w.Header().Set("ETag", id)
	return answer(w, http.StatusCreated, map[string]any{id: logged})
}

func (s *Instance) logV2(w http.ResponseWriter, r *http.Request, body []byte) error {
	var request rekorv2.CreateEntryRequest
	if err := protojson.Unmarshal(body, &request); err != nil {
		return err
	}
	if request.GetHashedRekordRequestV002() == nil {
		return errors.New("only hashedrekord entries are taken")
	}
	allowed := must(signature.NewAlgorithmRegistryConfig([]protocommon.PublicKeyDetails{protocommon.PublicKeyDetails_PKIX_ECDSA_P256_SHA_256}))
	entry, err := hashedrekord.ToLogEntry(request.GetHashedRekordRequestV002(), allowed)
	if err != nil {
		return err
	}
	canonical := must(strictjson.Canonical(jsontext.Value(must(protojson.Marshal(entry)))))
	leaf := tlog.RecordHash(canonical)
	checkpoint := &note.Note{Text: fmt.Sprintf("%s\n1\n%s\n", s.host(), base64.StdEncoding.EncodeToString(leaf[:]))}
	signed := must(note.Sign(checkpoint, must(rekornote.NewNoteSigner(r.Context(), s.host(), s.logSigner()))))
	s.LogEntries.Add(1)
	return answer(w, http.StatusCreated, jsontext.Value(must(protojson.Marshal(&protorekor.TransparencyLogEntry{
		LogId:             &protocommon.LogId{KeyId: logID(s.logKey)},
		KindVersion:       &protorekor.KindVersion{Kind: entry.GetKind(), Version: entry.GetApiVersion()},
		InclusionProof:    &protorekor.InclusionProof{TreeSize: 1, RootHash: leaf[:], Checkpoint: &protorekor.Checkpoint{Envelope: string(signed)}},
		CanonicalizedBody: canonical,
	}))))
}

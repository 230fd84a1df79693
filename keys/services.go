package keys

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/digitorus/timestamp"
	"github.com/go-json-experiment/json"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	"github.com/sigstore/sigstore-go/pkg/sign"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/reason"
)

const serviceTimeout = 30 * time.Second

// GitHubToken returns a [KeylessOptions.Token] that asks the GitHub Actions runner, or nil outside a
// job with the permission "id-token: write".
func GitHubToken(getenv func(name string) string) func(context.Context) (string, error) {
	address, credential := getenv("ACTIONS_ID_TOKEN_REQUEST_URL"), getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if address == "" || credential == "" {
		return nil
	}
	return func(ctx context.Context) (string, error) {
		if err := checkServiceURL(address, true); err != nil {
			return "", err
		}
		token, err := requestToken(ctx, address, credential)
		if err != nil {
			return "", serviceFailure(ctx, SignerUnavailable, "token service", address, err)
		}
		return token, nil
	}
}

func requestToken(ctx context.Context, address, credential string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	query := request.URL.Query()
	query.Set("audience", "sigstore")
	request.URL.RawQuery = query.Encode()
	request.Header.Set("Authorization", "Bearer "+credential)
	response, err := (&http.Client{Timeout: serviceTimeout}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := files.ReadAll(response.Body, "the answer", MaxKeyFileSize)
	if err != nil {
		return "", err
	}
	var answer struct {
		Value string `json:"value"`
	}
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil || answer.Value == "" {
		return "", fmt.Errorf("it answered %s, with no token", response.Status)
	}
	return answer.Value, nil
}

func addTimestamp(ctx context.Context, out *protobundle.Bundle, address string, value []byte) error {
	authority := sign.NewTimestampAuthority(&sign.TimestampAuthorityOptions{URL: address, Retries: serviceRetries, Transport: boundTransport{ctx}})
	response, err := guarded(SignerUnavailable, func() ([]byte, error) {
		response, err := authority.GetTimestamp(ctx, value)
		if err != nil {
			return nil, err
		}
		stamp, err := timestamp.ParseResponse(response)
		if digest := sha256.Sum256(value); err != nil || !bytes.Equal(stamp.HashedMessage, digest[:]) {
			return nil, errors.New("its timestamp is for something else")
		}
		return response, nil
	})
	if err != nil {
		return serviceFailure(ctx, SignerUnavailable, "timestamp authority", address, err)
	}
	material := out.GetVerificationMaterial()
	material.TimestampVerificationData = &protobundle.TimestampVerificationData{Rfc3161Timestamps: append(
		material.GetTimestampVerificationData().GetRfc3161Timestamps(), &protocommon.RFC3161SignedTimestamp{SignedTimestamp: response})}
	return nil
}

// checkServiceURL allows plain HTTP for a service that is sent a token only on this machine.
func checkServiceURL(address string, getsToken bool) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return reason.Misuse("%.200q is not an http or https URL", address)
	}
	local := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	if getsToken && parsed.Scheme != "https" && !local {
		return reason.Misuse("a token is not sent to %s, which does not use https", parsed.Redacted())
	}
	return nil
}

func serviceFailure(ctx context.Context, code reason.Code, service, address string, cause error) error {
	return cmp.Or[error](ctx.Err(), reason.CannotCheck(code, "the %s at %s failed: %.400s", service, redacted(address), cause.Error()))
}

func redacted(address string) string {
	parsed, _ := url.Parse(address)
	return parsed.Redacted()
}

// A boundTransport cancels with a context the requests that sigstore-go makes without one.
type boundTransport struct{ ctx context.Context }

func (t boundTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	stop := context.AfterFunc(t.ctx, cancel)
	context.AfterFunc(ctx, func() { stop() })
	return http.DefaultTransport.RoundTrip(request.WithContext(ctx))
}

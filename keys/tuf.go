package keys

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/theupdateframework/go-tuf/v2/metadata"
	"github.com/theupdateframework/go-tuf/v2/metadata/fetcher"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// A Repository is where a Sigstore instance publishes its trusted root, under The Update Framework.
type Repository struct {
	Mirror string
	// Root is a root.json of the repository, got by other means. All trust follows from it.
	Root []byte
}

// PublicRepository returns that of Sigstore's public instance, with the root that sigstore-go carries.
func PublicRepository() Repository {
	return Repository{Mirror: tuf.DefaultMirror, Root: tuf.DefaultRoot()}
}

// An Instance holds the files that describe a Sigstore instance.
type Instance struct {
	// Mirror is where they came from, without any password.
	Mirror      string
	TrustedRoot []byte
	// SigningConfig is nil if the repository has none.
	SigningConfig []byte
}

// Fetch downloads and verifies an instance's current files. It keeps no cache.
func (r Repository) Fetch(ctx context.Context) (*Instance, error) {
	if err := checkServiceURL(r.Mirror, false); err != nil {
		return nil, err
	}
	instance, err := guarded(InvalidTrustedRoot, func() (*Instance, error) { return r.download(ctx) })
	switch {
	case err == nil:
	case isUnreachable(err):
		return nil, serviceFailure(ctx, reason.IOError, "TUF repository", r.Mirror, err)
	default:
		return nil, cmp.Or[error](ctx.Err(), reason.Refuse(InvalidTrustedRoot, "the TUF repository does not verify: %.400s", err.Error()).
			WithHint("check that the mirror is current, and that the root.json is its own"))
	}
	if _, err := ParseTrustedRoot(instance.TrustedRoot); err != nil {
		return nil, err
	}
	return instance, nil
}

func (r Repository) download(ctx context.Context) (*Instance, error) {
	root, err := text.Decode(r.Root)
	if err != nil {
		return nil, err
	}
	downloader := fetcher.NewDefaultFetcher()
	downloader.SetHTTPClient(&http.Client{Timeout: serviceTimeout, Transport: boundTransport{ctx}})
	client, err := tuf.New(&tuf.Options{RepositoryBaseURL: r.Mirror, Root: root, DisableLocalCache: true, Fetcher: downloader})
	if err != nil {
		return nil, err
	}
	instance := Instance{Mirror: redacted(r.Mirror)}
	if instance.TrustedRoot, err = client.GetTarget("trusted_root.json"); err != nil {
		return nil, err
	}
	// The client gives no error of its own for a file that the repository does not list.
	if instance.SigningConfig, err = client.GetTarget("signing_config.v0.2.json"); isUnreachable(err) {
		return nil, err
	}
	return &instance, nil
}

func isUnreachable(err error) bool {
	_, transport := errors.AsType[*url.Error](err)
	return transport || errors.Is(err, &metadata.ErrDownloadHTTP{})
}

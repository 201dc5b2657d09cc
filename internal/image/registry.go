// Package image pulls OCI images from registries, and keeps their layers unpacked for sandboxes to mount.
package image

import (
	"cmp"
	"context"
	_ "crypto/sha256" // for digests
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
)

// registries reaches every registry with the worker's logins.
type registries struct {
	client  *auth.Client
	mirrors map[string]string
	plain   sync.Map // the hosts on loopback that were found to speak plain HTTP
}

// A repository is where one name's manifests and blobs come from. It is safe for concurrent use.
type repository struct {
	*registries
	at registry.Reference
}

func (r *registries) repository(name reference.Named) repository {
	domain := reference.Domain(name)
	host, path, _ := strings.Cut(strings.TrimSuffix(cmp.Or(r.mirrors[domain], domain), "/")+"/"+reference.Path(name), "/")
	return repository{r, registry.Reference{Registry: host, Repository: path}}
}

// ask makes a request over HTTPS, or over plain HTTP if the registry is on loopback and speaks that.
func (r repository) ask(request func(*remote.Repository) error) error {
	_, plain := r.plain.Load(r.at.Registry)
	err := request(&remote.Repository{Client: r.client, Reference: r.at, PlainHTTP: plain, MaxMetadataBytes: maxDocumentBytes})
	if !plain && errors.Is(err, http.ErrSchemeMismatch) && isLoopback(r.at.Registry) {
		r.plain.Store(r.at.Registry, true)
		return r.ask(request)
	}
	return err
}

// resolve returns the digest that a tag has now.
func (r repository) resolve(ctx context.Context, tag string) (digest.Digest, error) {
	var found oci.Descriptor
	err := r.ask(func(from *remote.Repository) (err error) {
		// Registries do not count a HEAD against their rate limits, but need not name the digest in its answer.
		found, err = from.Resolve(ctx, tag)
		if err == nil || !isMalformedAnswer(err) {
			return err
		}
		var body io.ReadCloser
		if found, body, err = from.FetchReference(ctx, tag); err == nil {
			body.Close()
		}
		return err
	})
	return found.Digest, err
}

// manifest returns a manifest or an index, with its media type.
func (r repository) manifest(ctx context.Context, want digest.Digest) (mediaType string, data []byte, err error) {
	err = r.ask(func(from *remote.Repository) error {
		found, body, err := from.FetchReference(ctx, want.String())
		if err != nil {
			return err
		}
		defer body.Close()
		mediaType = found.MediaType
		data, err = io.ReadAll(io.LimitReader(body, maxDocumentBytes+1))
		return err
	})
	switch {
	case err != nil:
		return "", nil, err
	case len(data) > maxDocumentBytes:
		return "", nil, tooLarge("its manifest is larger than the limit of %d MiB", maxDocumentBytes>>20)
	case want.Algorithm().FromBytes(data) != want:
		return "", nil, invalid("the registry sent a manifest that does not match its digest, %s", want)
	}
	return mediaType, data, nil
}

// blob copies a blob to w, and fails if that was not what the descriptor names. It resumes a download that breaks off.
func (r repository) blob(ctx context.Context, want oci.Descriptor, w io.Writer) error {
	verifier := want.Digest.Verifier()
	var done int64
	for failures := 0; done < want.Size; {
		body, err := r.openAt(ctx, want, done)
		if err != nil {
			return err
		}
		n, err := io.CopyN(io.MultiWriter(w, verifier), body, want.Size-done)
		body.Close()
		done += n
		if err != nil {
			failures++
		}
		if err != nil && (failures > maxRetries || isLocal(err)) {
			return err
		}
	}
	if !verifier.Verified() {
		return invalid("the registry sent a blob that does not match its digest, %s", want.Digest)
	}
	return nil
}

func (r repository) openAt(ctx context.Context, want oci.Descriptor, offset int64) (body io.ReadCloser, err error) {
	err = r.ask(func(from *remote.Repository) (err error) {
		body, err = from.Blobs().Fetch(ctx, want)
		return err
	})
	if err != nil {
		return nil, err
	}
	if seeker, ok := body.(io.Seeker); ok {
		_, err = seeker.Seek(offset, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, body, offset)
	}
	if err != nil {
		body.Close()
		return nil, err
	}
	return body, nil
}

//go:build s3 && linux

package s3

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot/bucket"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// twoParts is more than one request carries.
const twoParts = 33 << 20

func (b testBucket) open(fleet byte) *bucket.Bucket {
	store, err := bucket.Open(b.t.Context(), b.location(), wire.PublicKey{fleet})
	check(b.t, err)
	return store
}

func wantKeys(t *testing.T, store *bucket.Bucket, tenant string, want ...string) {
	t.Helper()
	keys, err := store.List(t.Context(), tenant)
	if err != nil || !slices.Equal(keys, want) {
		t.Fatalf("%s has the keys %q (%v), want %q", tenant, keys, err, want)
	}
}

func TestBucket_KeepsEachFleetsAndTenantsBlobsApart(t *testing.T) {
	t.Parallel()
	b, ctx := newBucket(t), t.Context()
	store := b.open(1)
	for key, size := range map[string]int64{"large": twoParts, "small": 10} {
		blob := make([]byte, size)
		_, _ = rand.Read(blob)
		check(t, store.Put(ctx, "acme", key, bytes.NewReader(blob), size))
		stored, err := store.Get(ctx, "acme", key)
		check(t, err)
		got, err := io.ReadAll(stored)
		check(t, errors.Join(err, stored.Close()))
		whole, _ := store.Has(ctx, "acme", key, size)
		longer, _ := store.Has(ctx, "acme", key, size+1)
		if !bytes.Equal(got, blob) || !whole || longer {
			t.Errorf("%s: read %d of %d bytes; Has says %v of its size, and %v of another", key, len(got), size, whole, longer)
		}
	}
	wantKeys(t, store, "acme", "large", "small")
	wantKeys(t, store, "acm")
	wantKeys(t, b.open(2), "acme")

	check(t, store.Delete(ctx, "acme", "small"))
	check(t, store.Delete(ctx, "acme", "small"))
	wantKeys(t, store, "acme", "large")
	if _, err := store.Get(ctx, "acme", "small"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading a deleted blob: %v", err)
	}
	if has, err := store.Has(ctx, "acme", "small", 10); has || err != nil {
		t.Errorf("Has says %v, %v of a deleted blob", has, err)
	}
}

type brokenAfter struct{ offset int64 }

func (b brokenAfter) ReadAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > b.offset {
		return 0, errors.New("the uploader has ended")
	}
	return len(p), nil
}

func TestBucket_AnUploadThatIsCutShortIsListedAndDeletedWithItsParts(t *testing.T) {
	t.Parallel()
	b, ctx := newBucket(t), t.Context()
	store := b.open(1)
	if store.Put(ctx, "acme", "cut", brokenAfter{twoParts - 1}, twoParts) == nil {
		t.Fatal("the upload succeeded")
	}
	wantKeys(t, store, "acme", "cut")
	object := b.objects()[0].Key
	unfinished := func() int {
		listed, err := b.client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: b.name, Prefix: object})
		check(t, err)
		return len(listed.Uploads)
	}
	before := unfinished()
	check(t, store.Delete(ctx, "acme", "cut"))
	if after := unfinished(); before != 1 || after != 0 {
		t.Errorf("the server had %d unfinished uploads, and has %d after the deletion; want 1 and 0", before, after)
	}
	wantKeys(t, store, "acme")
}

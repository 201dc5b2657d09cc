package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Saved is what a back-up holds of a snapshot, beside the blobs of its Record's Layers.
type Saved struct {
	Record *Record `msgpack:"record"`
	// Names has the keys of the names that it still has.
	Names []string `msgpack:"names,omitempty"`
	// Store is where its layers were, and JetStream only if all were there. It is empty if it has none.
	Store string `msgpack:"store,omitempty"`
}

// Key is that of its record, as All names a refused one.
func (s Saved) Key() string { return recordKey(s.Record.Agent, s.Record.ID) }

// Backups is an operator's way to all of a tenant's snapshots. It checks no access and no quota.
type Backups struct{ Service *Service }

// All returns a tenant's snapshots, the hidden ones too, oldest first. refused has the keys of the records that did not verify.
func (b Backups) All(ctx context.Context, tenant string) (saved []Saved, refused []string, err error) {
	all, err := takeInventory(ctx, b.Service.index, tenant)
	if err != nil {
		return nil, nil, err
	}
	for _, at := range all.records {
		if at.value.Upload != "" {
			continue
		}
		one := Saved{Record: at.value}
		one.Names = slices.DeleteFunc(at.value.nameKeys(), func(key string) bool {
			return all.pointers[key].value == nil || all.pointers[key].value.ID != at.value.ID
		})
		for _, layer := range at.value.Layers() {
			if blob := all.locations[blobKey(layer.Digest)].value; blob != nil && (one.Store == "" || blob.Store != JetStream) {
				one.Store = blob.Store
			}
		}
		saved = append(saved, one)
	}
	slices.SortFunc(saved, func(a, b Saved) int {
		return cmp.Or(cmp.Compare(a.Record.Created, b.Record.Created), cmp.Compare(a.Record.ID, b.Record.ID))
	})
	return saved, all.refused, nil
}

// Refused returns the keys of the records whose seals do not verify. While there is one, none of the tenant's blobs is collected.
// With drop it deletes them. It leaves a row that verifies and cannot be read, which a later build may have written.
func (b Backups) Refused(ctx context.Context, tenant string, drop bool) (keys []string, err error) {
	x := b.Service.index
	all, err := takeInventory(ctx, x, tenant)
	if err != nil {
		return nil, err
	}
	for _, key := range all.refused {
		stored, err := x.Get(ctx, tenant, key)
		if err == nil && stored.Refused && drop {
			_, _, err = x.Swap(ctx, tenant, key, stored.Revision, nil)
		}
		if err != nil {
			return keys, err
		}
		if stored.Refused {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Stores returns those that may have a tenant's blobs.
func (b Backups) Stores(ctx context.Context, tenant string) ([]string, error) {
	all, err := takeInventory(ctx, b.Service.index, tenant)
	if err != nil {
		return nil, err
	}
	stores := []string{JetStream}
	for _, at := range all.locations {
		if at.value != nil && !slices.Contains(stores, at.value.Store) {
			stores = append(stores, at.value.Store)
		}
	}
	return stores, nil
}

// PutBack stores a snapshot again under the service's own key, so the caller must trust it. Of one that the fleet still has it only
// mends the layers. It opens just those that the store lacks a sound copy of, and a newer snapshot keeps its name. It can be repeated.
func (b Backups) PutBack(ctx context.Context, saved Saved, from providers.LayerReader) error {
	s, record := b.Service, *saved.Record
	at, err := s.read(ctx, record.Tenant, record.Agent, record.ID)
	if err != nil {
		return err
	}
	known := at.value != nil && at.value.Upload == ""
	pins := at
	if known { // an upload that never finishes keeps the new copies from being taken for strays
		record = *at.value
		pins = row[Record]{tenant: record.Tenant, key: recordKey(record.Agent, wire.SnapshotID([]byte(rand.Text())))}
	}
	u := newUpload(s, pins, true)
	err = u.run(ctx, record.Owner, record.ID, func() (*Record, error) {
		if err := b.mend(ctx, u, record.Layers(), from); err != nil || known {
			return nil, cmp.Or(err, errMended)
		}
		return &record, nil
	})
	if err != nil && !errors.Is(err, errMended) {
		return err
	}
	if record.Hidden {
		return nil
	}
	if err := s.names().take(ctx, &record, saved.Names, true); wire.CodeOf(err) != wire.CodePermissionDenied {
		return err
	}
	return nil
}

var errMended = errors.New("the snapshot needs no new record")

func (b Backups) mend(ctx context.Context, u *upload, needed []wire.Layer, from providers.LayerReader) error {
	if err := u.save(ctx, func(r *Record) { r.Pinned = needed }); err != nil {
		return err
	}
	store := u.layers
	for _, layer := range needed {
		at, err := store.claim(ctx, layer)
		if err == nil && (at.value == nil || drain(store.openAt(ctx, layer, at.value)) != nil) {
			err = b.copyLayer(ctx, store, layer, from)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b Backups) copyLayer(ctx context.Context, to layers, layer wire.Layer, from providers.LayerReader) error {
	blob, err := from.Open(ctx, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	file, err := newSpool(b.Service.options.SpoolDir)
	if err != nil {
		return err
	}
	defer file.Close()
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(file, digest), io.LimitReader(blob, layer.Size+1)); err != nil {
		return err
	}
	if wire.SHA256(digest.Sum(nil)) != layer.Digest {
		return wire.Errorf(wire.CodeInternal, "the back-up's copy of the layer %s is damaged", layer.Digest)
	}
	_, err = to.put(ctx, layer, file)
	return err
}

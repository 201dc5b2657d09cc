package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot/bucket"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// indexTimeout bounds the reading of a tenant's records, and snapshotTimeout the copying of one snapshot.
	indexTimeout    = 2 * time.Minute
	snapshotTimeout = 2 * time.Hour
)

// Snapshots saves, restores, measures and removes all of a tenant's. It reaches S3 with the operator's own AWS settings.
type Snapshots struct{ fleet *Fleet }

// A back-up has a JSON list of each tenant's records, each a snapshot.Saved in msgpack, and a file for each layer.
func recordsFile(tenant string) string { return tenant + ".snapshots.json" }

func layerFile(tenant string, layer wire.Layer) string {
	return fmt.Sprintf("%s.%x.tar.zst", tenant, layer.Digest[:])
}

// A putFile stores a file of a back-up with what fill writes.
type putFile = func(name string, fill func(io.Writer) error) error

func (s Snapshots) blobs(ctx context.Context, store string) (snapshot.Blobs, error) {
	if store == "" || store == snapshot.JetStream {
		return queue.NewBlobs(s.fleet.conn), nil
	}
	return bucket.Open(ctx, store, s.fleet.identity.Trust.Root())
}

// services makes a Service for each store, when that is first needed.
func (s Snapshots) services() func(ctx context.Context, store string) (*snapshot.Service, error) {
	made := map[string]*snapshot.Service{}
	return func(ctx context.Context, store string) (*snapshot.Service, error) {
		if made[store] == nil {
			blobs, err := s.blobs(ctx, store)
			if err != nil {
				return nil, err
			}
			made[store] = snapshot.New(snapshot.Options{Conn: s.fleet.conn, Blobs: blobs, Store: store})
		}
		return made[store], nil
	}
}

// index returns a Service that is good for records, wherever their layers are.
func (s Snapshots) index() *snapshot.Service {
	return snapshot.New(snapshot.Options{Conn: s.fleet.conn})
}

func (s Snapshots) all(ctx context.Context, tenant string) (saved []snapshot.Saved, refused []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	return snapshot.Backups{Service: s.index()}.All(ctx, tenant)
}

// Usage returns what a tenant's snapshots count for.
func (s Snapshots) Usage(ctx context.Context, tenant string) (snapshot.Usage, error) {
	_, exists, err := s.fleet.conn.SnapshotIndex().Describe(ctx)
	if !exists {
		return snapshot.Usage{}, err
	}
	return s.index().Usage(ctx, tenant)
}

// Refused lists a tenant's records that do not verify, and with drop deletes them.
func (s Snapshots) Refused(ctx context.Context, tenant string, drop bool) ([]string, error) {
	if _, err := s.fleet.Tenants().Get(ctx, tenant); err != nil {
		return nil, err
	}
	if _, exists, err := s.fleet.conn.SnapshotIndex().Describe(ctx); !exists {
		return nil, err
	}
	return snapshot.Backups{Service: s.index()}.Refused(ctx, tenant, drop)
}

// save returns how far the index had come, and the snapshots that it left out since they are damaged.
func (s Snapshots) save(ctx context.Context, put putFile) (index queue.SavedStream, lacks []string, err error) {
	listing, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	tenants, err := s.fleet.Tenants().List(listing)
	if err == nil {
		index, _, err = s.fleet.conn.SnapshotIndex().Describe(listing)
	}
	if err != nil {
		return index, nil, err
	}
	for _, t := range tenants {
		damaged, err := s.saveTenant(ctx, t.Name, put)
		if err != nil {
			return index, nil, err
		}
		for _, name := range damaged {
			lacks = append(lacks, fmt.Sprintf("%.200q of %s", name, t.Name))
		}
	}
	return index, lacks, nil
}

func (s Snapshots) saveTenant(ctx context.Context, tenant string, put putFile) (damaged []string, err error) {
	all, damaged, err := s.all(ctx, tenant)
	if err != nil || len(all) == 0 {
		return damaged, err
	}
	var records [][]byte
	service, copied := s.services(), map[wire.SHA256]bool{}
	for _, saved := range all {
		from, err := service(ctx, saved.Store)
		if err == nil {
			err = saveLayers(ctx, from, saved.Record, copied, put)
		}
		switch {
		case wire.CodeOf(err) == wire.CodeInternal:
			damaged = append(damaged, saved.Record.ID)
		case err != nil:
			return nil, err
		default:
			records = append(records, wire.Marshal(saved))
		}
	}
	return damaged, put(recordsFile(tenant), func(w io.Writer) error { return json.NewEncoder(w).Encode(records) })
}

// saveLayers saves those that are not yet in copied, and adds them to it.
func saveLayers(ctx context.Context, from *snapshot.Service, record *snapshot.Record, copied map[wire.SHA256]bool, put putFile) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	for _, layer := range record.Layers() {
		if copied[layer.Digest] {
			continue
		}
		err := put(layerFile(record.Tenant, layer), func(w io.Writer) error {
			blob, err := from.Layers(record.Tenant).Open(ctx, layer)
			if err != nil {
				return err
			}
			defer blob.Close()
			_, err = io.Copy(w, blob)
			return err
		})
		if err != nil {
			return err
		}
		copied[layer.Digest] = true
	}
	return nil
}

// savedLayers are a tenant's in a back-up whose files have been checked.
type savedLayers struct {
	open   func(name string) (io.ReadCloser, error)
	tenant string
}

func (l savedLayers) Open(_ context.Context, layer wire.Layer) (io.ReadCloser, error) {
	return l.open(layerFile(l.tenant, layer))
}

func (l savedLayers) records() (all []snapshot.Saved, err error) {
	file, err := l.open(recordsFile(l.tenant))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var records [][]byte
	if err := json.NewDecoder(file).Decode(&records); err != nil {
		return nil, err
	}
	all = make([]snapshot.Saved, len(records))
	for i, record := range records {
		if err := wire.Unmarshal(record, &all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// restore puts a tenant's snapshots back where they were. Unless the fleet has lost its records, it only mends those that are still there.
func (s Snapshots) restore(ctx context.Context, from savedLayers, lost bool) error {
	all, err := from.records()
	if err == nil && !lost {
		all, err = s.stillThere(ctx, from.tenant, all)
	}
	if err != nil {
		return err
	}
	service := s.services()
	for _, saved := range all {
		ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
		to, err := service(ctx, saved.Store)
		if err == nil {
			err = snapshot.Backups{Service: to}.PutBack(ctx, saved, from)
		}
		cancel()
		if err != nil {
			return fmt.Errorf("restore the snapshot %s of %s: %w", saved.Record.ID, from.tenant, err)
		}
	}
	return nil
}

// stillThere keeps those that the fleet has a record of, whether or not that verifies.
func (s Snapshots) stillThere(ctx context.Context, tenant string, all []snapshot.Saved) ([]snapshot.Saved, error) {
	current, refused, err := s.all(ctx, tenant)
	has := map[string]bool{}
	for _, saved := range current {
		has[saved.Key()] = true
	}
	for _, key := range refused {
		has[key] = true
	}
	return slices.DeleteFunc(all, func(saved snapshot.Saved) bool { return !has[saved.Key()] }), err
}

// removeAll deletes the layers first, since only the index says which stores have any.
func (s Snapshots) removeAll(ctx context.Context, tenant string) error {
	stores, err := snapshot.Backups{Service: s.index()}.Stores(ctx, tenant)
	if err != nil {
		return err
	}
	for _, store := range stores {
		if err := s.empty(ctx, store, tenant); err != nil {
			return fmt.Errorf("delete the tenant's snapshots from %s: %w", store, err)
		}
	}
	return s.fleet.conn.SnapshotIndex().Purge(ctx, tenant)
}

func (s Snapshots) empty(ctx context.Context, store, tenant string) error {
	blobs, err := s.blobs(ctx, store)
	if err != nil {
		return err
	}
	keys, err := blobs.List(ctx, tenant)
	for _, key := range keys {
		if err := blobs.Delete(ctx, tenant, key); err != nil {
			return err
		}
	}
	return err
}

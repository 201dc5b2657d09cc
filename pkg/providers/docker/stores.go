package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// storesFile is where a sandbox's volume has its image's trust.Snapshot.
	storesFile = "stores"
	// storesRoom bounds an encoded snapshot, and each folder that is filled from one.
	storesRoom = 2 * trust.MaxSnapshotBytes
	// cachedImages is how many images' snapshots a profile remembers.
	cachedImages = 16
)

// imageStores is a trust.Snapshot of one image. The zero value covers nothing.
type imageStores struct {
	folders []string
	encoded []byte
}

// cover puts a tmpfs that the guest can write over each folder. It counts against the container's memory.
func (s imageStores) cover(host *dockercontainer.HostConfig) {
	for _, folder := range s.folders {
		host.Tmpfs[folder] = fmt.Sprintf("exec,mode=755,uid=%d,gid=%[1]d,size=%d", container.UID, storesRoom)
	}
}

// needsStores reports whether a sandbox has roots to trust.
func needsStores(e *providers.Egress) bool { return e != nil && e.Open && len(e.Roots) > 0 }

// A storeReader reads the trust stores of read-only images, once for each.
type storeReader struct {
	engine   *daemon
	runtime  string
	guest    guestProgram
	settings providers.Settings
	cache    *lru.Cache[string, imageStores]
	reading  singleflight.Group
}

func newStoreReader(engine *daemon, runtime string, guest guestProgram, settings providers.Settings) *storeReader {
	cache, _ := lru.New[string, imageStores](cachedImages) // it fails only for a size below 1
	return &storeReader{engine: engine, runtime: runtime, guest: guest, settings: settings, cache: cache}
}

// of returns none if it cannot read them: the sandbox is still of use, and the variables still name the roots.
func (r *storeReader) of(ctx context.Context, b box, from root) imageStores {
	if stores, known := r.cache.Get(from.ID); known {
		return stores
	}
	done := r.reading.DoChan(from.ID, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout) // others may be waiting too
		defer cancel()
		stores, err := r.read(ctx, b, from)
		if err != nil {
			r.settings.Log.Warn().Err(err).Str("image", from.ID).Msg("could not read an image's trust stores, so only variables such as SSL_CERT_FILE name the worker's roots")
		} else {
			r.cache.Add(from.ID, stores)
		}
		return stores, nil
	})
	select {
	case result := <-done:
		stores, _ := result.Val.(imageStores)
		return stores
	case <-ctx.Done():
		return imageStores{}
	}
}

// read runs the guest in the image, with no more rights than a job has.
func (r *storeReader) read(ctx context.Context, b box, from root) (imageStores, error) {
	files, err := r.guest.seedArchive(false, nil)
	if err != nil {
		return imageStores{}, err
	}
	b.name = "" // for a volume that goes with the container
	searched := "PATH=" + strings.Join(slices.Concat(r.settings.Path, program.SystemPath), ":")
	config, host := guestConfig(b, from.ID, guest.CommandStores, searched, "JAVA_HOME="+r.settings.Env["JAVA_HOME"]), confined()
	config.User, config.Env = fmt.Sprintf("%d:%[1]d", container.UID), []string{"GODEBUG="} // the image's could have the guest write to stderr
	host.Runtime, host.Mounts, host.Tmpfs = r.runtime, []mount.Mount{wholeVolume(b, false)}, emptyVolumes(from)
	host.Memory, host.PidsLimit = 256<<20, new(int64(1024))
	encoded, err := r.engine.output(ctx, config, host, files, storesRoom)
	if err != nil {
		return imageStores{}, err
	}
	var snapshot struct{ Folders []string } // the files are only for the guest to read
	if err := wire.Unmarshal(encoded, &snapshot); err != nil {
		return imageStores{}, err
	}
	if err := trust.CheckFolders(snapshot.Folders); err != nil {
		return imageStores{}, err
	}
	return imageStores{snapshot.Folders, encoded}, nil
}

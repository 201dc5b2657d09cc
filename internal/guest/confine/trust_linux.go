package confine

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/trust"
)

// maxAnchors bounds the files that are copied from one folder.
const maxAnchors = 256

// coverStores mounts a copy over each read-only trust store, for the guest to add the worker's roots to.
// A store that cannot be covered stays as it is: the sandbox is still of use, and the variables still name the roots.
func coverStores(plan *Plan) {
	if plan.Trust == nil || plan.hasWritableRoot() || os.Mkdir(trust.CopiesFolder, 0o755) != nil {
		return
	}
	if plan.Root == nil {
		_ = linkOpenSSLBundle()
	}
	for n, store := range trust.Find(plan.Trust.Env) {
		copied := trust.CopyPath(store.Kind, n)
		if err := cover(store, copied); err != nil {
			_ = os.RemoveAll(copied)
		}
	}
}

func cover(store trust.Store, copied string) error {
	var mount unix.Statfs_t
	if err := unix.Statfs(store.Path, &mount); err != nil || mount.Flags&unix.ST_RDONLY == 0 {
		return errors.Join(err, errors.New("it is the jobs' own to change"))
	}
	copyStore := copyPublic
	if store.Kind == trust.Anchors {
		copyStore = copyAnchors
	}
	if err := copyStore(store.Path, copied); err != nil {
		return err
	}
	tree, err := CloneTree(copied)
	if err != nil {
		return err
	}
	return attach(Mount{Tree: tree, Target: store.Path}, false)
}

func copyPublic(from, to string) error {
	file, err := os.OpenFile(from, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := trust.Size(file)
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.CopyN(copied, file, size)
	return errors.Join(err, copied.Close())
}

// copyAnchors fails unless it can copy everything, so that none of the system's roots is hidden.
func copyAnchors(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil || len(entries) > maxAnchors {
		return errors.Join(err, errors.New("the folder cannot be copied"))
	}
	err = os.Mkdir(to, 0o755)
	for _, entry := range entries {
		source, copied := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		if target, notLink := os.Readlink(source); notLink == nil {
			err = errors.Join(err, os.Symlink(target, copied))
		} else {
			err = errors.Join(err, copyPublic(source, copied))
		}
	}
	return err
}

// linkOpenSSLBundle is for a host whose OpenSSL has only an index, which the worker's roots are not in.
func linkOpenSSLBundle() error {
	const additions = trust.CopiesFolder + "/openssl"
	folder, name := filepath.Split(trust.OpenSSLBundle)
	if _, err := os.Lstat(trust.OpenSSLBundle); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(folder); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(additions, 0o755), os.Symlink(trust.DefaultBundle, filepath.Join(additions, name))); err != nil {
		return err
	}
	return addFiles(folder, additions)
}

// addMissingStores gives a read-only image an empty bundle if it has none, and leads its OpenSSL to the bundle.
func addMissingStores(skeleton, image *os.Root) error {
	lacks := func(path string) bool {
		_, err := image.Lstat(inRoot(path))
		return errors.Is(err, fs.ErrNotExist)
	}
	// A folder in the skeleton would hide a symlink of the image's.
	canAdd := func(path string) bool { return lacks(path) && checkShares(image, []Mount{{Target: path}}) == nil }
	if canAdd(trust.DefaultBundle) && !slices.ContainsFunc(trust.Bundles, func(path string) bool { return !lacks(path) }) {
		if err := writeFiles(skeleton, map[string]string{trust.DefaultBundle: ""}); err != nil {
			return err
		}
	}
	if folder := filepath.Dir(trust.OpenSSLBundle); !lacks(folder) && canAdd(trust.OpenSSLBundle) {
		return errors.Join(makeReal(skeleton, folder, true), skeleton.Symlink(trust.DefaultBundle, inRoot(trust.OpenSSLBundle)))
	}
	return nil
}

package operator

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

const (
	manifestFile     = "backup.json"
	backupFormat     = 1
	maxManifestBytes = 64 << 20
)

// A manifest lists the files of a back-up. It is written last, so a back-up that was cut short has none.
type manifest struct {
	Format int `json:"format"`
	// Fleet is its root key.
	Fleet   string              `json:"fleet"`
	Taken   time.Time           `json:"taken"`
	Streams []queue.SavedStream `json:"streams"`
	// SnapshotIndex is only described. Each tenant's snapshots have files of their own.
	SnapshotIndex queue.SavedStream `json:"snapshot_index"`
	// Files has each one's SHA-256.
	Files map[string]string `json:"files"`
}

// A signedManifest can be made only by an operator of the fleet.
type signedManifest struct {
	Manifest json.RawMessage `json:"manifest"`
	MAC      string          `json:"mac"`
}

func (m manifest) backup(dir string) queue.Backup {
	return queue.Backup{
		Streams: m.Streams, SnapshotIndex: m.SnapshotIndex,
		Open: func(name string) (io.ReadCloser, error) { return openRegular(filepath.Join(dir, name)) },
	}
}

// addFile stores what fill writes, or else nothing, and returns its size.
func (m manifest) addFile(dir, name string, fill func(io.Writer) error) (int64, error) {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	sum := sha256.New()
	err = fill(io.MultiWriter(file, sum))
	size, failure := file.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, failure, file.Sync(), file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(file.Name()))
	}
	m.Files[name] = hex.EncodeToString(sum.Sum(nil))
	return size, nil
}

func (m manifest) write(dir string, issuer *authority.Issuer) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return statedir.Write(filepath.Join(dir, manifestFile), fmt.Appendf(nil, "{\"manifest\":%s,\"mac\":%q}\n", text, issuer.BackupMAC(text)))
}

// readManifest fails unless the back-up is this fleet's, and each of its files is as it was written.
func readManifest(dir, fleet string, issuer *authority.Issuer) (m manifest, err error) {
	file, err := openRegular(filepath.Join(dir, manifestFile))
	if err != nil {
		return m, fmt.Errorf("it is no back-up, or one that was not finished: %w", err)
	}
	defer file.Close()
	var signed signedManifest
	text, err := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	switch {
	case err != nil:
		return m, err
	case json.Unmarshal(text, &signed) != nil, json.Unmarshal(signed.Manifest, &m) != nil:
		return m, fmt.Errorf("%s is damaged", manifestFile)
	case m.Fleet != fleet:
		return m, errors.New("it is the back-up of another fleet; `yardctl init --root-secret` makes new servers for that one")
	case !hmac.Equal([]byte(signed.MAC), []byte(issuer.BackupMAC(signed.Manifest))):
		return m, fmt.Errorf("%s is damaged, or has been edited", manifestFile)
	case m.Format != backupFormat:
		return m, fmt.Errorf("its format is %d, and this build reads %d", m.Format, backupFormat)
	}
	for name, want := range m.Files {
		if sum, err := sumOf(filepath.Join(dir, name)); err != nil {
			return m, fmt.Errorf("it is damaged: %w", err)
		} else if sum != want {
			return m, fmt.Errorf("%s is damaged", name)
		}
	}
	return m, nil
}

func sumOf(path string) (string, error) {
	file, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// openRegular refuses a pipe or a device, which may never end.
func openRegular(path string) (io.ReadCloser, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.Open(path)
}

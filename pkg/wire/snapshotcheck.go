package wire

import (
	"cmp"
	"encoding/hex"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxKeep = 100 * 366 * 24 * time.Hour

var (
	snapshotID   = regexp.MustCompile(`^snap-[0-9a-f]{32}$`)
	snapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)
)

// SnapshotID returns the id of the snapshot that a seed stands for.
func SnapshotID(seed ...[]byte) string {
	sum := digest("sandyard/snapshot-id/1", seed...)
	return "snap-" + hex.EncodeToString(sum[:16])
}

// IsSnapshotID tells an id from a name.
func IsSnapshotID(s string) bool { return snapshotID.MatchString(s) }

// ValidateSnapshotName checks a name that is to be given to a snapshot.
func ValidateSnapshotName(name string) error {
	if IsSnapshotID(name) {
		return invalid("the name %s has the form of a snapshot's id; choose another", name)
	}
	return validateSnapshot(name)
}

// validateSnapshot checks an id or a name.
func validateSnapshot(snapshot string) error {
	switch {
	case len(snapshot) > MaxSnapshotNameBytes:
		return tooLarge("a snapshot's name", len(snapshot), MaxSnapshotNameBytes)
	case !snapshotName.MatchString(snapshot):
		return invalid("%q cannot name a snapshot: a name starts with a letter or a digit, and goes on with those and . _ - /", snapshot)
	}
	return nil
}

func validateSource(r *ExecutionRequest) error {
	if r.Snapshot == "" {
		return invalid("%s needs a snapshot's id or name", r.Op)
	}
	return nil
}

func validateRestore(r *ExecutionRequest) error { return cmp.Or(validateSource(r), validateSave(r)) }

// validateBase checks the snapshots that any request names.
func (r *ExecutionRequest) validateBase() error {
	if len(r.Mounts) > MaxMounts {
		return Errorf(CodeTooLarge, "there are %d mounts; the limit is %d", len(r.Mounts), MaxMounts)
	}
	for i, m := range r.Mounts {
		if err := cmp.Or(validateSnapshot(m.Snapshot), validateMountPath(m.Path)); err != nil {
			return err
		}
		if slices.ContainsFunc(r.Mounts[:i], func(other Mount) bool { return within(m.Path, other.Path) || within(other.Path, m.Path) }) {
			return invalid("the mount at %q is at, above or below another", m.Path)
		}
	}
	switch {
	case r.Snapshot == "":
		return nil
	case r.Image != "":
		return invalid("a snapshot brings its own image, so a request names one or the other")
	}
	return validateSnapshot(r.Snapshot)
}

// ownFolders are those that a sandbox needs as they are. A mount would hide them, or become part of a snapshot.
var ownFolders = strings.Fields(Workspace + " /home /tmp /proc /sys /dev /run /etc /usr /bin /sbin /lib /lib64")

func validateMountPath(p string) error {
	if err := required("a mount's path", p, MaxMountPathBytes); err != nil {
		return err
	}
	if !path.IsAbs(p) || p != path.Clean(p) || p == "/" {
		return invalid("the mount's path %q must be absolute and plain, as /data is", p)
	}
	if i := slices.IndexFunc(ownFolders, func(own string) bool { return within(p, own) }); i >= 0 {
		return invalid("nothing can be mounted at or below %s, which the sandbox needs; choose a path such as /data", ownFolders[i])
	}
	return nil
}

func within(p, folder string) bool { return strings.HasPrefix(p+"/", folder+"/") }

func validateSave(r *ExecutionRequest) error {
	save := cmp.Or(r.Save, &SnapshotOptions{})
	if save.Keep < 0 || save.Keep > MillisOf(maxKeep) {
		return invalid("a snapshot's keep must be from zero to 100 years")
	}
	if err := save.Config.Validate(); err != nil || save.Name == "" {
		return err
	}
	return ValidateSnapshotName(save.Name)
}

// Validate checks c's form and size. c may be nil.
func (c *ImageConfig) Validate() error {
	if c == nil {
		return nil
	}
	if size := len(Marshal(c)); size > MaxImageConfigBytes {
		return tooLarge("the image's configuration", size, MaxImageConfigBytes)
	}
	for _, pair := range c.Env {
		if strings.Index(pair, "=") < 1 {
			return invalid("the image's variable %.40q is not NAME=value", pair)
		}
		if err := text("an image's variable", pair, MaxImageConfigBytes); err != nil {
			return err
		}
	}
	return cmp.Or(text("the image's working folder", c.WorkingDir, MaxPathBytes), text("the image's user", c.User, MaxNameBytes))
}

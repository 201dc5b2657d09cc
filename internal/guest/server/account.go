package server

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxID is the highest user or group that a writable root has.
	maxID = 65535
	// maxAccountBytes bounds /etc/passwd and /etc/group.
	maxAccountBytes = 4 << 20
)

// An account is the user that a job runs as in a writable root. Elsewhere it is nil, which stands for the guest's own.
type account struct {
	name, home string
	credential syscall.Credential
}

// lookUp finds a user, or else the image's, in the sandbox's files as they are now.
func (o *Options) lookUp(as string) (*account, error) {
	spec := cmp.Or(as, o.Image.User)
	passwd, err1 := o.readFile("/etc/passwd", maxAccountBytes)
	group, err2 := o.readFile("/etc/group", maxAccountBytes)
	// Root can always run, so that it can mend the files.
	if name, rest, _ := strings.Cut(spec, ":"); name == "root" {
		spec = "0:" + rest
	}
	found, err := findAccount(spec, passwd, group)
	if err != nil {
		if unread := errors.Join(err1, err2); unread != nil && !errors.Is(unread, fs.ErrNotExist) {
			err = unread
		}
		return nil, wire.Errorf(wire.CodeInvalidRequest, "cannot run as %.80q: %.300v", cmp.Or(as, o.Image.User), err)
	}
	if home, _ := variable(o.Image.Env, "HOME"); as == "" && filepath.IsAbs(home) {
		found.home = home
	}
	return found, nil
}

// findAccount reads NAME, UID, or either with :GROUP or :GID, as container engines do.
func findAccount(spec string, passwd, group []byte) (*account, error) {
	found, err := user.GetExecUser(spec, nil, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return nil, err
	}
	if min(found.Uid, found.Gid) < 0 || max(found.Uid, found.Gid) > maxID {
		return nil, errors.New("the sandbox's ids end at " + strconv.Itoa(maxID))
	}
	a := &account{home: "/", credential: syscall.Credential{Uid: uint32(found.Uid), Gid: uint32(found.Gid)}}
	if filepath.IsAbs(found.Home) && !strings.Contains(found.Home, "\x00") {
		a.home = found.Home
	}
	for _, gid := range append([]int{found.Gid}, found.Sgids...) {
		if gid >= 0 && gid <= maxID && (gid != found.Gid || a.credential.Groups == nil) {
			a.credential.Groups = append(a.credential.Groups, uint32(gid))
		}
	}
	a.name, _, _ = strings.Cut(spec, ":")
	if _, err := strconv.Atoi(a.name); err == nil {
		entries, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool { return u.Uid == found.Uid }) // it has been parsed once
		if len(entries) > 0 {
			a.name = entries[0].Name
		} else if found.Uid == 0 {
			a.name = "root"
		}
	}
	return a, nil
}

func (a *account) own(path string) error {
	return os.Chown(path, int(a.credential.Uid), int(a.credential.Gid))
}

// take gives the user a new process's pipes and terminal, without which it could not open /dev/stdout.
func (a *account) take(files []*os.File) {
	null, _ := devNull()
	for _, file := range files {
		if a != nil && file != null {
			_ = file.Chown(int(a.credential.Uid), -1) // at worst it can only use the descriptor
		}
	}
}

func (a *account) sameAs(other *account) bool {
	return a == nil || a.credential.Uid == other.credential.Uid && a.credential.Gid == other.credential.Gid
}

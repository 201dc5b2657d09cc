package files

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A stager does all of a put that changes nothing: it writes the input beside its place, and checks it.
type stager struct {
	upload
	w             workspace
	name, staging string
	old           fs.FileInfo // of what is at name, or nil
}

// prepare returns what the put is to delete.
func (s stager) prepare() (surplus []string, err error) {
	intoFolder := s.old != nil && s.old.IsDir()
	switch {
	case s.want == nil:
		return nil, invalid("put needs the size and hash of its input")
	case intoFolder && !s.want.Folder:
		return nil, invalid("%.200q is a folder, and a file cannot replace it; name a file inside it", s.path)
	}
	if err := s.w.MkdirAll(path.Dir(s.staging), 0o700); err != nil {
		return nil, err
	}
	receive := s.receiveAll
	if s.sync.Compare && intoFolder {
		receive = s.receiveDifference
	}
	sent, err := receive()
	if err == nil {
		err = s.settle()
	}
	switch {
	case err != nil:
		return nil, err
	case s.edited != nil:
		return nil, s.inherit()
	case s.sync.Delete && intoFolder:
		return s.surplus(sent)
	}
	return nil, nil
}

// receiveAll returns the names in the sender's folder, if the put deletes.
func (s stager) receiveAll() (sent map[string]bool, err error) {
	if s.sync.Compare {
		if _, err := s.out.Write([]byte{wire.SendArchive}); err != nil {
			return nil, err
		}
	}
	var note func(archive.Entry)
	if s.sync.Delete {
		sent = map[string]bool{}
		note = func(e archive.Entry) { sent[e.Name] = true }
	}
	got := NewMeter()
	if s.want.Folder {
		err = s.w.stageFolder(s.staging, s.buffered(got), note)
	} else {
		err = s.w.stageFile(s.staging, s.buffered(got))
	}
	if err == nil && !got.Matches(s.want) {
		err = s.wrongInput()
	}
	return sent, err
}

// receiveDifference is receiveAll for a sender that has signed an index. Its archive must have exactly the entries that are not here.
func (s stager) receiveDifference() (sent map[string]bool, err error) {
	index, held, err := s.compare()
	if err != nil {
		return nil, err
	}
	wanted := map[string]archive.Entry{}
	for _, e := range index {
		if !held[e.Name] {
			wanted[e.Name] = e
		}
	}
	exact := true
	err = s.w.stageFolder(s.staging, s.buffered(io.Discard), func(e archive.Entry) {
		exact = exact && wanted[e.Name] == e
		delete(wanted, e.Name)
	})
	if err == nil && (!exact || len(wanted) > 0) {
		err = s.wrongInput()
	}
	return index.Names(), err
}

// compare asks for the sender's index, and answers it.
func (s stager) compare() (index archive.Index, held map[string]bool, err error) {
	folder, err := s.w.OpenRoot(s.name)
	if err != nil {
		return nil, nil, err
	}
	defer folder.Close()
	if _, err := s.out.Write([]byte{wire.SendIndex}); err != nil {
		return nil, nil, err
	}
	hash := wire.NewContentHash()
	if index, err = archive.ReadIndex(io.TeeReader(s.in, hash)); err != nil {
		return nil, nil, err
	}
	if !bytes.Equal(hash.Sum(nil), s.sync.Index) {
		return nil, nil, s.wrongInput()
	}
	user := uint32(os.Geteuid())
	held = index.Compare(folder, func(e archive.Entry, info fs.FileInfo) bool { // as a new copy would be
		return info.Mode() == e.Mode && ownerOf(info).Uid == user && ownerOf(info).Nlink == 1
	})
	_, err = s.out.Write(index.Answer(held))
	return index, held, err
}

// buffered returns the rest of the input, which it also writes to seen.
func (s stager) buffered(seen io.Writer) io.Reader {
	return bufio.NewReaderSize(io.TeeReader(io.LimitReader(s.in, s.want.Size+1), seen), stream.MaxPayloadBytes)
}

func (s stager) wrongInput() error {
	return invalid("the input for %.200q does not have the size and hash that the request gives; nothing was written", s.path)
}

// settle gives what is staged its time, mode and owner.
func (s stager) settle() error {
	mode := fs.FileMode(s.want.Mode).Perm()
	if mode == 0 && !s.want.Folder {
		mode = 0o644
		if s.old != nil {
			mode = s.old.Mode().Perm()
		}
	}
	err := errors.Join(s.w.Chtimes(s.staging, time.Time{}, s.want.ModTime()), s.w.Chmod(s.staging, mode))
	if s.old != nil && s.old.Mode().IsRegular() {
		_ = s.w.Lchown(s.staging, int(ownerOf(s.old).Uid), int(ownerOf(s.old).Gid)) // as a write would keep them; only root can give a file away
	}
	return err
}

// inherit requires that an edit has the owner of the file that it was made from, and that this is unchanged. It gives it the whole mode.
func (s stager) inherit() error {
	now, err := s.w.Lstat(s.name)
	if err != nil {
		return err
	}
	if !os.SameFile(s.edited, now) || now.Size() != s.edited.Size() || !now.ModTime().Equal(s.edited.ModTime()) {
		return invalid("%.200q was written by something else during the edit, which was not made; read it again", s.path)
	}
	staged, err := s.w.Lstat(s.staging)
	if err != nil {
		return err
	}
	if ownerOf(staged).Uid != ownerOf(now).Uid || ownerOf(staged).Gid != ownerOf(now).Gid {
		return invalid("%.200q was not changed, since this user cannot keep its owner and group, %d:%d; edit it as that owner, or with a command",
			s.path, ownerOf(now).Uid, ownerOf(now).Gid)
	}
	return s.w.Chmod(s.staging, now.Mode())
}

// surplus lists what is in the destination, and is neither sent nor excluded.
func (s stager) surplus(sent map[string]bool) ([]string, error) {
	excludes, err := archive.ParseExcludes(s.sync.Exclude)
	if err != nil {
		return nil, err
	}
	folder, err := s.w.OpenRoot(s.name)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return archive.Surplus(folder, func(_ *os.Root, name string, info fs.FileInfo) archive.Fate {
		switch {
		case strings.HasPrefix(info.Name(), StagingFolder), excludes.Match(name, info.IsDir()):
			return archive.Untouched
		case sent[name]:
			return archive.Stays
		}
		return archive.Goes
	})
}

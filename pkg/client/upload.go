package client

import (
	"io"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An upload is the receiver of a Put of local files. If that compares, its stdout says what the sandbox wants.
type upload struct {
	localFiles
	heard []byte
	// said gets the first byte of stdout, and then the answer to the index. It is closed when no more can come.
	said chan []byte
}

func newUpload(files localFiles) *upload {
	return &upload{localFiles: files, said: make(chan []byte, 2)}
}

func (u *upload) stdout() io.Writer {
	if !u.compares {
		return nil
	}
	return u
}

// Write never blocks, since nobody reads the input of a job that has ended.
func (u *upload) Write(p []byte) (int, error) {
	before, whole := len(u.heard), 1+archive.AnswerBytes(u.folder.Entries)
	u.heard = append(u.heard, p[:min(len(p), whole-before)]...)
	if before == 0 && len(u.heard) > 0 {
		u.said <- u.heard[:1]
	}
	if before < whole && len(u.heard) == whole {
		u.said <- u.heard[1:]
	}
	return len(p), nil
}

func (u *upload) reply() (io.ReadCloser, error) {
	first, said := <-u.said
	switch {
	case !said:
		return nil, io.EOF
	case first[0] != wire.SendIndex:
		return u.folder.openWhole()
	}
	return piped(u.sendWanted), nil
}

func (u *upload) sendWanted(w io.Writer) error {
	if _, err := w.Write(u.folder.Index); err != nil {
		return err
	}
	index, err := u.folder.index()
	answer, said := <-u.said
	if err != nil || !said {
		return err
	}
	_, err = u.folder.pack(w, archive.PackOptions{Held: index.Held(answer)})
	return err
}

func (*upload) rewind() error { return nil }
func (u *upload) discard()    { close(u.said) }

func (u *upload) deliver(_ *wire.Result, result *Result) error {
	if !result.Repeated {
		u.copies.note(u.source, u.read)
	}
	if u.folder == nil {
		return nil
	}
	if !result.Repeated && !u.folder.remembered {
		treeLog{u.copies}.save(u.source, u.folder.tree)
	}
	if u.folder.Skipped > 0 {
		result.Notices = append(result.Notices, wire.SpecialFilesSkipped(u.folder.Skipped))
	}
	return nil
}

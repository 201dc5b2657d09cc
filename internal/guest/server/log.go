package server

import (
	"encoding/binary"
	"errors"
	"os"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// logBytes is how much of one stream's end a log has.
	logBytes = wire.MaxKeptOutputBytes
	// logHeader holds the stream's length. Its byte at offset o follows, at o % logBytes.
	logHeader = 8
)

// A jobLog writes a job's stdout and stderr to disk. A job runs on even if that
// fails; the log is then removed, since the job's result knows more.
type jobLog struct {
	folder logFolder
	name   string
	// background says that the log starts with the job, and may outgrow the folder's room while that runs.
	background bool

	started bool
	files   [len(logEndings)]*os.File // nil unless it is being written
	sizes   [len(logEndings)]int64
	// allowed is how many bytes the folder has made room for.
	allowed int64
}

// start makes the files, in place of those of an earlier run.
func (l *jobLog) start() {
	l.started, l.allowed = true, wire.MaxOutputBytes
	l.folder.remove(l.name)
	l.folder.prepare()
	for i := range l.files {
		var err error
		if l.files[i], err = l.folder.open(l.name, i, os.O_CREATE|os.O_EXCL|os.O_WRONLY); err != nil {
			l.abandon()
			return
		}
	}
}

func (l *jobLog) append(i int, p []byte) {
	for l.files[i] != nil && len(p) > 0 {
		at := l.sizes[i] % logBytes
		part := p[:min(int64(len(p)), logBytes-at)]
		p, l.sizes[i] = p[len(part):], l.sizes[i]+int64(len(part))
		if !l.fits() {
			l.abandon()
			return
		}
		_, err1 := l.files[i].WriteAt(part, logHeader+at)
		_, err2 := l.files[i].WriteAt(binary.BigEndian.AppendUint64(nil, uint64(l.sizes[i])), 0)
		if errors.Join(err1, err2) != nil {
			l.abandon()
		}
	}
}

// fits asks for room in growing steps, since each reads the folder.
func (l *jobLog) fits() bool {
	size := min(l.sizes[0], logBytes) + min(l.sizes[1], logBytes)
	if size <= l.allowed {
		return true
	}
	step := size / 4
	l.allowed = size + step
	return l.folder.makeRoom(size, step, l.background)
}

func (l *jobLog) close() {
	for i, file := range l.files {
		file.Close()
		l.files[i] = nil
	}
}

func (l *jobLog) abandon() {
	l.close()
	l.folder.remove(l.name)
	l.sizes = [len(logEndings)]int64{}
}

// end closes the log, which from then on shares the folder's room with those of other ended jobs.
func (l *jobLog) end() {
	l.close()
	if l.background && l.allowed > wire.MaxOutputBytes {
		l.folder.makeRoom(l.allowed, 0, true)
	}
}

// loggedSize returns the length of the stream, as its log has it.
func (f logFolder) loggedSize(name string, i int) (int64, error) {
	file, err := f.open(name, i, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var header [logHeader]byte
	_, _ = file.ReadAt(header[:], 0) // there is none until the first output
	return int64(binary.BigEndian.Uint64(header[:]) % (1 << 53)), nil
}

// read fills p with the first logged bytes at or after an offset, of a stream of that size.
// It returns how many there are, and where in the stream they start.
func (f logFolder) read(name string, i int, size int64, p []byte, offset int64) (n int, at int64) {
	// A guest that was killed may have overwritten the oldest bytes without noting the new size.
	at = max(offset, size-logBytes+stream.MaxPayloadBytes)
	if at >= size {
		return 0, at
	}
	file, err := f.open(name, i, os.O_RDONLY)
	if err != nil {
		return 0, at
	}
	defer file.Close()
	n, _ = file.ReadAt(p[:min(int64(len(p)), size-at, logBytes-at%logBytes)], logHeader+at%logBytes) // what it lacks is a gap
	return n, at
}

package server

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Logs lie in the home, so that they outlast a stop and count against the disk limit.
const (
	logFolder = ".sandyard/logs"
	// logBytes is how much of one stream's end is kept, and keptLogs how many ended jobs keep theirs.
	logBytes = 64 << 20
	keptLogs = 32
	// logHeader holds the stream's length. Its byte at offset o follows, at o % logBytes.
	logHeader = 8
)

var logEndings = [...]string{".out", ".err"}

// A jobLog has a file for each of stdout and stderr.
type jobLog [len(logEndings)]logFile

type logFile struct {
	file *os.File // nil if it could not be made, or written
	size int64
}

// keepLog logs a job's output until the function that it returns is called. A job runs even if that fails.
func (s *Server) keepLog(j *job, home string) (end func()) {
	dir, log := filepath.Join(home, logFolder), &jobLog{}
	_ = os.MkdirAll(dir, 0o700)
	s.pruneLogs(dir)
	for i, ending := range logEndings {
		path := filepath.Join(dir, j.name+ending)
		_ = os.Remove(path) // an earlier run's
		log[i].file, _ = os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	}
	j.output.update(func() { j.output.log = log })
	return func() {
		for _, l := range log {
			l.file.Close()
		}
	}
}

func (s *Server) pruneLogs(dir string) {
	entries, _ := os.ReadDir(dir)
	var ended []fs.FileInfo
	for _, entry := range entries {
		name, isFirst := strings.CutSuffix(entry.Name(), logEndings[0])
		if info, err := entry.Info(); isFirst && err == nil {
			if j := s.named(name); j == nil || closed(j.ended) {
				ended = append(ended, info)
			}
		}
	}
	slices.SortFunc(ended, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range ended[min(len(ended), keptLogs):] {
		for _, ending := range logEndings {
			_ = os.Remove(filepath.Join(dir, strings.TrimSuffix(old.Name(), logEndings[0])+ending))
		}
	}
}

// append removes a log that it cannot write, since the job's result then knows more.
func (l *logFile) append(p []byte) {
	for l.file != nil && len(p) > 0 {
		at := l.size % logBytes
		n, err := l.file.WriteAt(p[:min(int64(len(p)), logBytes-at)], logHeader+at)
		p, l.size = p[n:], l.size+int64(n)
		if _, failure := l.file.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(l.size)), 0); errors.Join(err, failure) != nil {
			_ = os.Remove(l.file.Name())
			l.file.Close()
			l.file = nil
		}
	}
}

// A source is one stream of a job, as far as it had come when it was opened.
type source struct {
	size int64
	// next fills p with the first kept bytes at or after an offset.
	next func(p []byte, offset int64) (n int, at int64)
}

// logSource reads a file that the sandbox can change, so it believes nothing that could make it block or go on for ever.
func logSource(file *os.File) source {
	size := func() int64 {
		var header [logHeader]byte
		_, _ = file.ReadAt(header[:], 0) // there is none until the first output
		return int64(binary.BigEndian.Uint64(header[:]) % (1 << 53))
	}
	// A write may be under way at the old end.
	oldest := func() int64 { return max(0, size()-logBytes+stream.MaxPayloadBytes) }
	return source{size(), func(p []byte, offset int64) (n int, at int64) {
		for range 8 {
			at = max(offset, oldest())
			if n, _ = file.ReadAt(p[:min(int64(len(p)), logBytes-at%logBytes)], logHeader+at%logBytes); at >= oldest() {
				return n, at
			}
			offset = oldest() + logBytes/16
		}
		return 0, at
	}}
}

func (o *output) source(i int) source {
	o.mu.Lock()
	defer o.mu.Unlock()
	return source{o.kept[i].Size(), func(p []byte, offset int64) (int, int64) {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.kept[i].Next(p, offset)
	}}
}

// repeatOutput makes another job's output so far that of j: from its log, or else from what is held of it.
func (s *Server) repeatOutput(j *job, home string, order *stream.Order) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	from, target := cmp.Or(order.From, &wire.Offsets{}), s.named(order.Target)
	for i, offset := range [...]int64{from.Stdout, from.Stderr} {
		var src source
		if file, err := os.OpenFile(filepath.Join(home, logFolder, order.Target+logEndings[i]), os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer file.Close()
			src = logSource(file)
		} else if target != nil {
			src = target.output.source(i)
		} else {
			return wire.Errorf(wire.CodeNotFound, "the sandbox has no log of the job")
		}
		for offset < src.size && !closed(j.cancelled) {
			n, at := src.next(buf[:], offset)
			if n = int(min(int64(n), src.size-at)); n <= 0 {
				break
			}
			j.output.write(i, buf[:n], at-offset)
			offset = at + int64(n)
		}
	}
	return nil
}

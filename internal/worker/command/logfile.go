package command

import "os"

const maxLogBytes = 16 << 20

// A logFile is set aside once it has grown large, and one such is kept. Writes must not overlap.
type logFile struct {
	*os.File
	size int64
}

func openLog(path string) (*logFile, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	log := &logFile{File: file}
	if info, err := file.Stat(); err == nil {
		log.size = info.Size()
	}
	return log, nil
}

func (l *logFile) Write(p []byte) (int, error) {
	if l.size > maxLogBytes && os.Rename(l.Name(), l.Name()+".1") == nil {
		if next, err := openLog(l.Name()); err == nil {
			l.Close()
			*l = *next
		}
	}
	l.size += int64(len(p))
	return l.File.Write(p)
}

// Package localfleet is the files and signals through which `worker dev` and
// the programs that use it find each other. It links no server.
//
// A state directory has one fleet for each configuration file, so that no
// session is served under another file than the one that its program named.
package localfleet

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

// The signals that the fleet obeys, beside SIGTERM, which leaves its sandboxes running.
const (
	SignalReload = syscall.SIGHUP
	SignalStop   = syscall.SIGINT
)

// A Fleet is one local fleet, running or not.
type Fleet struct{ Home string }

// Path returns the place of one of the fleet's own files.
func (f Fleet) Path(name string) string { return filepath.Join(f.Home, "fleet", name) }

// AgentCredentials returns the path of the file with which agents join.
func (f Fleet) AgentCredentials() string { return f.Path("agent.creds") }

// WorkerCredentials returns the path of the file with which workers join.
func (f Fleet) WorkerCredentials() string { return f.Path("worker.creds") }

// OperatorCredentials returns the path of the file with which yardctl joins.
func (f Fleet) OperatorCredentials() string { return f.Path("operator.creds") }

// LogPath returns the path of the worker's log.
func (f Fleet) LogPath() string { return filepath.Join(f.Home, "worker.log") }

// StderrPath returns where a fleet that was last started in the background leaves the trace of a crash.
func (f Fleet) StderrPath() string { return f.Path("stderr") }

func (f Fleet) pidPath() string { return filepath.Join(f.Home, "worker.pid") }

// A Status is what the running fleet says of itself.
type Status struct {
	PID     int    `json:"pid"`
	Address string `json:"address"`
	Config  Source `json:"config"`
	// Origin is nil in the status of an earlier release, whose fleet served any file.
	Origin    *Origin   `json:"origin,omitempty"`
	Variables Variables `json:"variables,omitempty"`
	// Pinned says that a person named the configuration, which then holds for programs that name none.
	Pinned bool `json:"pinned,omitempty"`
	// Reload is the token of the last request to reload, and Error why that failed.
	Reload string `json:"reload,omitempty"`
	Error  string `json:"error,omitempty"`
	// Stopped is when it was told to stop.
	Stopped time.Time `json:"stopped,omitzero"`
}

// An Origin lets a fleet's configuration be known again under another path.
type Origin struct {
	// FileID is that of the file, if its file system gives one.
	FileID string `json:"file_id,omitempty"`
	// Usual is where a file would replace the built-in configuration.
	Usual string `json:"usual,omitempty"`
}

// OriginOf takes "" for the built-in configuration.
func OriginOf(path string) *Origin {
	usual, _ := statedir.DefaultConfig() // a user with no home has none
	return &Origin{FileID: fileID(path), Usual: usual}
}

// fileID stays the same when a file is renamed. It is empty where the file
// system has no time of birth, since an inode's number alone is soon used again.
func fileID(path string) string {
	var info unix.Stat_t
	born := diskusage.CreationTime(unix.AT_FDCWD, path, 0)
	if born.Unix() <= 0 || unix.Stat(path, &info) != nil {
		return ""
	}
	return fmt.Sprintf("%d@%d.%09d", info.Ino, born.Unix(), born.Nanosecond())
}

// A Source identifies a configuration. The zero value is the built-in one.
type Source struct {
	Path   string `json:"path,omitempty"`
	Digest string `json:"digest,omitempty"`
}

// SourceOf reads a configuration file's identity. One that cannot be read has
// no digest: saying why is left to whoever loads it.
func SourceOf(path string) Source {
	source := Source{Path: path}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return source
	}
	file, err := os.Open(path)
	if err != nil {
		return source
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, 2<<20)); err == nil {
		source.Digest = hex.EncodeToString(sum.Sum(nil))
	}
	return source
}

// A ReloadRequest names the configuration that the fleet should load at SignalReload.
type ReloadRequest struct {
	Token string `json:"token"`
	Path  string `json:"path"`
	// Variables counts those that TakeVariables will find.
	Variables int `json:"variables,omitempty"`
}

// TakeReloadRequest returns the pending request, if there is one.
func (f Fleet) TakeReloadRequest() (ReloadRequest, bool) {
	var r ReloadRequest
	path := f.Path("reload.json")
	return r, readJSON(path, &r) == nil && os.Remove(path) == nil
}

// Own makes this process the fleet until release is called. The lock is a POSIX
// record lock, so that others can learn its holder without taking it; the
// holder must not call Running, since closing any descriptor of the file drops it.
func (f Fleet) Own() (release func(), err error) {
	if err := os.MkdirAll(f.Path(""), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(f.Path("lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		lock.Close()
		return nil, fmt.Errorf("the local fleet of %s is already running; `worker stop` stops it (%w)", f.Home, err)
	}
	release = func() {
		_ = os.Remove(f.pidPath()) // the lock, not this file, says whether the fleet runs
		lock.Close()
	}
	if err := errors.Join(f.Withdraw(), statedir.Write(f.pidPath(), []byte(strconv.Itoa(os.Getpid())+"\n"))); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Announce tells other programs that the fleet is ready, or how a reload went.
func (f Fleet) Announce(s Status) error {
	s.PID = os.Getpid()
	return writeJSON(f.Path("status.json"), s)
}

// Withdraw tells other programs that the fleet is not ready.
func (f Fleet) Withdraw() error {
	if s := f.LastStatus(); s.PID != 0 {
		s.PID, s.Variables = 0, nil
		return writeJSON(f.Path("status.json"), s)
	}
	return nil
}

// Retire is Withdraw for a fleet that a person has stopped.
func (f Fleet) Retire() error {
	s := f.LastStatus()
	s.PID, s.Variables, s.Stopped = 0, nil, time.Now()
	return writeJSON(f.Path("status.json"), s)
}

// StoppedSince reports whether a person has stopped the fleet after a time, and it has not been ready since.
func (f Fleet) StoppedSince(t time.Time) bool { return f.LastStatus().Stopped.After(t) }

// LastStatus returns what the fleet last announced, or the zero Status.
func (f Fleet) LastStatus() Status {
	var s Status
	if readJSON(f.Path("status.json"), &s) != nil {
		return Status{}
	}
	return s
}

// Running returns the fleet's pid, or zero, and its Status if it is ready.
func (f Fleet) Running() (int, *Status) {
	lock, err := os.Open(f.Path("lock"))
	if err != nil {
		return 0, nil
	}
	defer lock.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder) != nil || holder.Type == syscall.F_UNLCK {
		return 0, nil
	}
	if s := f.LastStatus(); s.PID != 0 && s.PID == int(holder.Pid) {
		return s.PID, &s
	}
	return int(holder.Pid), nil
}

// Dial connects to the fleet's NATS server, whose port can change at a start.
func (f Fleet) Dial() (net.Conn, error) {
	_, status := f.Running()
	if status == nil {
		return nil, errors.New("the local fleet is not running")
	}
	return net.DialTimeout("tcp", status.Address, 2*time.Second)
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return statedir.Write(path, append(data, '\n'))
}

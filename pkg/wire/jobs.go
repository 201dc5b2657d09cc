package wire

import "strings"

// A Terminal is the size of a shell's terminal, in characters.
type Terminal struct {
	Columns int `msgpack:"columns"`
	Rows    int `msgpack:"rows"`
}

// Offsets name a place in each of a job's two streams.
type Offsets struct {
	Stdout int64 `json:"stdout" msgpack:"stdout,omitempty"`
	Stderr int64 `json:"stderr" msgpack:"stderr,omitempty"`
}

// Signals lists the signals that a job can be sent. They go by name, since systems number them differently.
func Signals() []string {
	return []string{"HUP", "INT", "QUIT", "ABRT", "KILL", "USR1", "USR2", "PIPE", "ALRM", "TERM", "CONT", "STOP", "TSTP", "WINCH"}
}

// JobInfo describes a background job or a shell that has not ended.
type JobInfo struct {
	ID      string `msgpack:"id"`
	Session string `msgpack:"session"`
	Op      Op     `msgpack:"op"`
	// Command is the start of its command or source.
	Command string `msgpack:"command,omitempty"`
	// Argv is the StartOfArgv of a job that has one. Workers below protocol 7 leave it out.
	Argv []string `msgpack:"argv,omitempty"`
	// Pid is its process's in the sandbox, and zero while it waits.
	Pid    int     `msgpack:"pid,omitempty"`
	Issued Instant `msgpack:"issued"`
	// Request is its hash, Work its WorkHash, and Message the MessageDigest of its envelope.
	Request Digest `msgpack:"request"`
	Work    Digest `msgpack:"work"`
	Message Digest `msgpack:"message"`
}

// A Turn says which request has a session's turn, and which wait behind it.
type Turn struct {
	// Holder has no Command, Argv or Pid.
	Holder JobInfo `msgpack:"holder"`
	// Waiting has the ids of the first MaxWaitingListed, in order.
	Waiting []string `msgpack:"waiting"`
}

// MaxWaitingListed bounds Turn.Waiting.
const MaxWaitingListed = 256

// StartOfArgv returns a copy of as much of an argv as fits in limit bytes, with a space between its words.
func StartOfArgv(argv []string, limit int) (start []string) {
	for _, word := range argv {
		if limit <= 0 {
			break
		}
		start = append(start, strings.Clone(strings.ToValidUTF8(word[:min(len(word), limit)], "")))
		limit -= len(word) + 1
	}
	return start
}

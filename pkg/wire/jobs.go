package wire

import (
	"slices"
	"strconv"
	"strings"
)

// A Terminal is the size of one, in characters.
type Terminal struct {
	Columns int `msgpack:"columns"`
	Rows    int `msgpack:"rows"`
}

// Offsets name a place in each of a job's two streams.
type Offsets struct {
	Stdout int64 `json:"stdout" msgpack:"stdout,omitempty"`
	Stderr int64 `json:"stderr" msgpack:"stderr,omitempty"`
}

// Signals lists those that a job can be sent. They go by name, since systems number them differently.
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
	// Pid is its process's in the sandbox, and zero while it waits.
	Pid    int     `msgpack:"pid,omitempty"`
	Issued Instant `msgpack:"issued"`
	// Request is its hash, and Message the MessageDigest of its envelope.
	Request Digest `msgpack:"request"`
	Message Digest `msgpack:"message"`
}

// A Display is one form of something that a cell showed: its value, a figure or a table.
type Display struct {
	Mime string `json:"mime"        msgpack:"mime"`
	Data []byte `json:"data_base64" msgpack:"data"`
	// Item counts the things shown, from 0. The forms of one thing share it.
	Item int `json:"item" msgpack:"item,omitempty"`
	// Value says that it is the cell's last expression.
	Value bool `json:"value,omitempty" msgpack:"value,omitempty"`
}

// Displays is what the OutputParts of a Result hold, end to end.
type Displays struct {
	Outputs []Display `msgpack:"outputs"`
}

// PartDigest names one of a result's OutputParts.
func PartDigest(part []byte) Digest { return digest("sandyard/part/1", part) }

// Summary returns up to limit bytes of what r runs or acts on, and never its variables or input.
func (r *ExecutionRequest) Summary(limit int) string {
	text := r.Command + r.Code + r.Target
	if r.Port != 0 {
		text = strconv.Itoa(r.Port)
	}
	for i, word := range slices.Concat(r.Argv, r.Packages, []string{r.Path, r.To, r.Signal}, r.Requested) {
		if strings.ContainsAny(word, " \t\n'\"\\") || word == "" && i < len(r.Argv) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		if word != "" && len(text) <= limit {
			text += " " + word
		}
	}
	text = strings.TrimPrefix(text, " ")
	return strings.ToValidUTF8(text[:min(len(text), limit)], "?")
}

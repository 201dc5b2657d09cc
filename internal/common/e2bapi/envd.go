package e2bapi

import (
	"bytes"
	"encoding/json"
	"time"
)

// The services of envd, the daemon in an E2B sandbox. A method's name follows.
const (
	ProcessService    = "/process.Process/"
	FilesystemService = "/filesystem.Filesystem/"
)

// A Codec lets connectrpc.com/connect carry this package's types. A strict one refuses a field that it does not know.
type Codec struct{ Strict bool }

// Name implements connect.Codec.
func (Codec) Name() string { return "json" }

// Marshal implements connect.Codec.
func (Codec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

// Unmarshal implements connect.Codec. No data is an empty message.
func (c Codec) Unmarshal(data []byte, message any) error {
	if len(data) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil { // a Decoder would ignore what follows the value
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if c.Strict {
		decoder.DisallowUnknownFields()
	}
	return decoder.Decode(message)
}

// Empty is a message with nothing to say.
type Empty struct{}

// A Program is what a process runs.
type Program struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// A PTY is a process's terminal.
type PTY struct {
	Size struct {
		Cols int `json:"cols"`
		Rows int `json:"rows"`
	} `json:"size"`
}

// Start asks for a process. Its stdin stays open unless Stdin is false.
type Start struct {
	Process Program `json:"process"`
	PTY     *PTY    `json:"pty,omitempty"`
	Tag     string  `json:"tag,omitempty"`
	Stdin   *bool   `json:"stdin,omitempty"`
}

// A Selector names a process by one of its fields.
type Selector struct {
	Pid int    `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
}

// An Order is the request of Connect, SendInput, CloseStdin, SendSignal and Update.
type Order struct {
	Process Selector `json:"process"`
	Input   struct {
		Stdin []byte `json:"stdin,omitempty"`
		PTY   []byte `json:"pty,omitempty"`
	} `json:"input,omitzero"`
	Signal string `json:"signal,omitempty"` // SIGNAL_SIGKILL or SIGNAL_SIGTERM
	PTY    *PTY   `json:"pty,omitempty"`
}

// Processes answers List.
type Processes struct {
	Processes []Process `json:"processes"`
}

// A Process is one that is running.
type Process struct {
	Selector
	Config Program `json:"config"`
}

// A ProcessReply is one message of the stream of Start or Connect.
type ProcessReply struct {
	Event Event `json:"event"`
}

// An Event has one field set. Start comes first, and End last.
type Event struct {
	Start     *Selector `json:"start,omitempty"`
	Data      *Data     `json:"data,omitempty"`
	Keepalive *Empty    `json:"keepalive,omitempty"`
	End       *End      `json:"end,omitempty"`
}

// Data is output, of one of the three.
type Data struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

// End says how a process ended. After a signal, ExitCode is -1 and Exited false.
type End struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// A FileRequest is that of any method of the file system, each of which reads its own fields.
type FileRequest struct {
	Path        string `json:"path,omitempty"`
	Source      string `json:"source,omitempty"`
	Destination string `json:"destination,omitempty"`
	Depth       int    `json:"depth,omitempty"`
	Recursive   bool   `json:"recursive,omitempty"`
	WatcherID   string `json:"watcherId,omitempty"`
}

// A FileReply likewise answers any of them. A message of WatchDir's stream has Start, Filesystem or Keepalive.
type FileReply struct {
	Entry      *Entry      `json:"entry,omitempty"`
	Entries    []Entry     `json:"entries,omitempty"`
	WatcherID  string      `json:"watcherId,omitempty"`
	Events     []FileEvent `json:"events,omitempty"`
	Start      *Empty      `json:"start,omitempty"`
	Filesystem *FileEvent  `json:"filesystem,omitempty"`
	Keepalive  *Empty      `json:"keepalive,omitempty"`
}

// An Entry describes a path. Its Type is FILE_TYPE_FILE, FILE_TYPE_DIRECTORY or FILE_TYPE_SYMLINK.
type Entry struct {
	Name          string    `json:"name"`
	Path          string    `json:"path"`
	Type          string    `json:"type"`
	Size          int64     `json:"size,string"`
	Mode          uint32    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	ModifiedTime  time.Time `json:"modifiedTime"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
}

// A FileEvent is a change under a watched folder, to which Name is relative.
type FileEvent struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Uploaded is one item of the reply to POST /files.
type Uploaded struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

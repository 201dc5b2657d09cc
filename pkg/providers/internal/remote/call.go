package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxInline is the largest call that travels in the script, which then stays under 64 KB.
	maxInline = 38 << 10
	// callTimeout is how long a machine has for a call, beyond what the call asks it to wait.
	callTimeout = 45 * time.Second

	replyMark       = "\nsandyard-reply "
	temporaryPrefix = ".sandyard-tmp-"
)

// A request is one call to helper/calls.py.
type request struct {
	Op         string `json:"op"` // hello, follow, feed or cancel
	Root       string `json:"root"`
	Workspace  string `json:"workspace"`
	Boot       string `json:"boot"`
	Generation uint64 `json:"generation"`
	Seq        uint64 `json:"seq"`
	Lossy      bool   `json:"lossy"`

	// For hello.
	ConfigHash string `json:"shape"`
	Started    bool   `json:"started,omitempty"`
	Existing   bool   `json:"existing,omitempty"`

	// For follow, which starts the job if it has a Spec. Hurry skips to the end of the output.
	Spec   *spec   `json:"spec,omitempty"`
	Stdout int64   `json:"stdout"`
	Stderr int64   `json:"stderr"`
	Wait   float64 `json:"wait"` // seconds
	Room   int     `json:"room"` // bytes of packed output
	Hurry  bool    `json:"hurry,omitempty"`

	// The job's input.
	Offset int64 `json:"offset,omitempty"`
	End    bool  `json:"end,omitempty"`
	data   []byte
}

type reply struct {
	Objection string
	Machine   description

	Stdout, Stderr piece
	// Fed is how much input the job has, and Hungry says that its end has not come.
	Fed    int64
	Hungry bool
	Exit   *outcome
}

// A description is what a machine says of itself.
type description struct {
	Boot, User, Home, Workspace, Temp, Path, Python, Shell string
	ConfigHash                                             string `json:"shape"`
	// Seq is that of its latest job.
	Seq uint64
}

type outcome struct {
	Status    wire.Status
	Code      int
	Message   string
	Unstarted bool
	Cut       bool // children were still at work on the output
	Seconds   float64
}

var objections = map[string]error{"gone": providers.ErrGone, "superseded": providers.ErrSuperseded, "forgotten": providers.ErrForgotten}

func (r request) encode() []byte {
	var message bytes.Buffer
	encoder := json.NewEncoder(&message)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // a line; these types cannot fail
	return append(message.Bytes(), r.data...)
}

// hasRoomFor reports whether a call would still travel in the script, with some data and the fields that call adds.
func (r request) hasRoomFor(data []byte) bool {
	const added = 1 << 10
	return len(data) == 0 || len(r.encode())+len(data)+added <= maxInline
}

// call sends a request until it is answered.
func (s *Sandbox) call(ctx context.Context, r request) (reply, error) {
	r.Root, r.Workspace, r.Generation, r.Lossy = s.options.Root, s.options.Workspace, s.options.Generation, s.options.Narrow
	r.Boot = s.remote.Boot
	message := r.encode()
	var printed []byte
	err := Retry(ctx, func() (err error) {
		printed, err = s.send(ctx, message, callTimeout+time.Duration(r.Wait*float64(time.Second)))
		return err
	})
	if err != nil {
		return reply{}, err
	}
	return parse(printed)
}

// errTooLong comes before anything is sent.
var errTooLong = wire.Errorf(wire.CodeTooLarge, "the command or source, with its variables, is over this provider's limit of %d bytes", maxInline)

func (s *Sandbox) send(ctx context.Context, message []byte, limit time.Duration) ([]byte, error) {
	var argument string
	if uploader, can := s.machine.(Uploader); len(message) <= maxInline {
		argument = base64.StdEncoding.EncodeToString(message)
	} else if !can {
		return nil, errTooLong
	} else {
		file := path.Join(s.inbox(), temporaryPrefix+rand.Text())
		if err := uploader.Upload(ctx, file, message); err != nil {
			return nil, err
		}
		argument = "@" + file
	}

	// Not a deadline, which a client would pass on to the service as an order to kill.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(limit, func() { stop(fmt.Errorf("%w within %v", providers.ErrUnresponsive, limit)) }).Stop()
	printed, err := s.machine.Exec(ctx, script(argument), limit)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return printed, err
}

func (s *Sandbox) inbox() string {
	if s.options.UploadToWorkspace {
		return s.remote.Workspace
	}
	return path.Join(s.remote.Home, s.options.Root)
}

// parse finds the reply among whatever the machine's shell has printed.
func parse(printed []byte) (r reply, err error) {
	_, rest, found := bytes.Cut(printed, []byte(replyMark))
	if !found {
		return r, fmt.Errorf("the machine, which needs Linux and python3 3.8 or later, printed %q", bytes.TrimSpace(printed[max(0, len(printed)-300):]))
	}
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	if err := json.Unmarshal(line, &r); err != nil {
		return r, fmt.Errorf("read the machine's reply: %w", err)
	}
	if r.Objection == "" {
		return r, nil
	}
	if err, known := objections[r.Objection]; known {
		return r, err
	}
	return r, fmt.Errorf("the machine answered %.40q", r.Objection)
}

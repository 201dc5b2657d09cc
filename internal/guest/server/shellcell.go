package server

import (
	_ "embed"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// stopSignal makes the shell drop its command. Scripts leave it alone, and it does nothing before the trap is set.
const stopSignal = syscall.SIGURG

//go:embed shellcell.sh
var shellSetup string

// A shellCell is a command for a lasting shell, which gets it as more of its script. shellcell.sh
// is the start of that script. The shell answers on the socket, which is its stdin between commands.
type shellCell struct {
	cellParts
	sent atomic.Bool
}

func (c *shellCell) launch(in *interpreter, socket *os.File) (*process.Process, error) {
	program := c.program
	if len(program.Argv) == 0 {
		program.Argv = []string{shell()}
	}
	spec, _, err := c.job.resolve(c.options, program)
	if err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	spec.Files = []*os.File{socket, null, null}
	in.isBash = path.Base(spec.Path) == "bash"
	if !in.isBash {
		// Only an interactive sh can drop a command and go on. On stdin, BusyBox would then take any signal for the script's end.
		script, ours, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer script.Close()
		in.requests, spec.Files, spec.Argv = ours, append(spec.Files, script), append(spec.Argv, "-i", "+m", stream.SourcePath)
	}
	return c.job.launch(c.options, spec, c.pipes, "")
}

func (c *shellCell) run(in *interpreter) (code int, err error) {
	script := c.line(in.isBash) + askStatus(in)
	if in.cells == 1 {
		script = shellSetup + script
	}
	_, err = io.WriteString(in.requests, script)
	c.sent.Store(true)
	for err == nil {
		var answer []byte
		answer, err = in.answers.ReadSlice('\n')
		// An interrupted command may have been answered more than once.
		if status, ok := strings.CutPrefix(string(answer), strconv.Itoa(in.cells)+" "); ok && err == nil {
			return strconv.Atoi(strings.TrimSpace(status))
		}
	}
	// After an exec the socket is closed, and the command goes on.
	<-in.process.Done()
	return 0, err
}

// line runs the command. As one quoted word it cannot swallow what follows it, and
// as the redirections are undone at its end, so are its own of those three descriptors.
// A backslash keeps a word from being taken for an alias.
func (c *shellCell) line(isBash bool) string {
	command := stream.Quote(c.command())
	stdin, stdout, stderr := stream.Quote(c.stdio[0].Name()), stream.Quote(c.stdio[1].Name()), stream.Quote(c.stdio[2].Name())
	if isBash {
		// The empty expansion has errors count lines from the command's first. With `builtin`, the
		// `&& :` keeps eval's own status from set -e and the ERR trap, which still hold within it.
		return fmt.Sprintf(`__sy_begin && :; \builtin eval %s${$:LINENO=1:0} <%s >%s 2>%s && :`+"\n", command, stdin, stdout, stderr)
	}
	// sh undoes a command's redirections before it runs the EXIT trap, whose output would be lost without the exec.
	return fmt.Sprintf(`\exec >%[3]s 2>%[4]s; { __sy_begin && :; \command eval %[1]s <%[2]s >%[3]s 2>%[4]s; __sy_note "$?"; } 2>/dev/null; \exec 2>/dev/null`+"\n",
		command, stdin, stdout, stderr)
}

// command returns the request's, with its folder and variables.
func (c *shellCell) command() string {
	code := c.program.Cell.Code
	if strings.HasPrefix(code, "-") { // not an option of eval
		code = " " + code
	}
	var prefix strings.Builder
	if c.dir != "" {
		fmt.Fprintf(&prefix, `\command cd %s && `, stream.Quote(c.dir))
	}
	for name, value := range c.program.Cell.Env {
		if name == "PATH" && c.options.ImageEnv != nil {
			value, _ = variable(overImage(c.options.ImageEnv, []string{"PATH=" + value}), name)
		}
		fmt.Fprintf(&prefix, "%s=%s ", name, stream.Quote(value))
	}
	if prefix.Len() == 0 {
		return code
	}
	return prefix.String() + `\command eval ` + stream.Quote(code)
}

// askStatus has a line to itself, since a shell that drops a command drops the rest of its line.
func askStatus(in *interpreter) string { return fmt.Sprintf(`__sy_end "$?" %d`+"\n", in.cells) }

// interrupt treats the command's processes as those of any job: SIGTERM, and then SIGKILL.
func (c *shellCell) interrupt(in *interpreter, since process.Epoch, answered <-chan struct{}) {
	began, signal := time.Now(), syscall.SIGTERM
	_ = in.requests.SetWriteDeadline(began.Add(interruptGrace))
	for pause := 5 * time.Millisecond; time.Since(began) < interruptGrace; pause = min(2*pause, 100*time.Millisecond) {
		// The shell comes first, or it would go on to the next program when this one ends.
		done := closed(answered)
		if !done {
			in.process.SignalAlone(stopSignal)
		}
		if left := in.process.SignalSince(since, signal); done && !left {
			return
		}
		time.Sleep(pause)
		signal = 0 // which only asks whether any is left
		if time.Since(began) > terminateGrace {
			signal = syscall.SIGKILL
		}
		// sh also drops the lines that it has read ahead.
		if !in.isBash && c.sent.Load() && !closed(answered) {
			_, _ = io.WriteString(in.requests, "\n"+askStatus(in))
		}
	}
	in.process.Kill()
}

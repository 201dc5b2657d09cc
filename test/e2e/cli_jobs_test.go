package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s shell) background(command string) string {
	s.t.Helper()
	return strings.TrimSpace(s.with("--background").run(command).WantStatus(0).Stdout)
}

func TestBackgroundJobOutlivesItsWorkerAndTheIdleTimeout(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "worker: {concurrency: 1}\nprofiles: {default: {idle_timeout: 1s}, brief: {policy: {background_timeout: 1s}}}\n")
	s := newShell(t, f)
	task := s.background("echo once >> tally; echo up; cat; sleep 3; echo done >&2; exit 5")
	follower := s.start(nil, nil, "logs", "--follow", task)
	follower.Await("up")
	s.submit("input", task, "first").WantStatus(0)
	f.KillWorker(t)
	s.run("cat tally").Want(0, "once\n")
	s.submit("jobs").WantInStdout(task, "running", "echo once")
	s.feed("second\n", "input", "--close", task).WantStatus(0)
	follower.Wait().Want(0, "up\nfirst\nsecond\n").WantInStderr("done")
	s.submit("result", task).WantStatus(5)
	s.submit("logs", "--offset", "9", task).Want(0, "second\n")
	s.submit("logs", "--json", task).WantInStdout(`"next":{"stdout":16,"stderr":5}`)
	s.submit("jobs", "--json").Want(0, "[]\n")
	s.wantRefusal(wire.CodeNotFound, "input", task, "late")
	task = strings.TrimSpace(s.submit("stat", "--detach", "missing").WantStatus(0).Stdout)
	s.submit("result", "--wait", task).WantStatus(125)
	s.submit("logs", task).WantStatus(125)
	s.submit("logs", "--json", task).WantStatus(125)

	s.submit("result", "--wait", s.with("--profile", "brief").background("sleep 600")).WantStatus(124)
	task = s.background("sleep 600")
	s.wantRefusal(wire.CodeInvalidRequest, "signal", task, "BOGUS")
	s.submit("signal", task, "15").WantStatus(0)
	s.submit("result", "--wait", task).WantStatus(143)
	task = s.background("sleep 600")
	f.Submit(t, "destroy", t.Name()).WantStatus(0)
	s.submit("result", task).WantStatus(130)
}

func TestBackgroundJobsPastTheirStartDeadlineSurviveARestart(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	s := newShell(t, f)
	s.run("true").WantStatus(0)
	soon := s.with("--start-within", "3s")
	long, short := soon.background("sleep 600"), soon.background("cat; exit 4")
	s.run("sleep 3").WantStatus(0)
	f.KillWorker(t)
	s.run("echo free").Want(0, "free\n")
	s.submit("jobs").WantInStdout(long, short)
	s.feed("", "input", "--close", short).WantStatus(0)
	s.submit("result", "--wait", short).WantStatus(4)
}

func TestLogKeepsItsEndThroughAStop(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	s := newShell(t, f)
	task := s.background("head -c 70000000 /dev/zero; seq 100000")
	s.submit("result", "--wait", "--json", task).WantStatus(0)
	f.Worker(t, "stop").WantStatus(0)
	s.submit("logs", "--offset", "69999999", task).WantInStdout("\x001\n2\n", "\n50000\n", "\n100000\n")
	s.start(nil, io.Discard, "logs", task).Wait().WantStatus(125).WantInStderr("output_lost", "3414495 bytes of stdout were lost")
}

// A terminal is a real one, with a program on it.
type terminal struct {
	t      *testing.T
	master *os.File
	mu     sync.Mutex
	screen strings.Builder
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	master, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	check(t, err)
	term := &terminal{t: t, master: master}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		master.Close()
	})
	go func() { _, _ = io.Copy(term, master) }()
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *terminal) shows(text string) bool {
	term.mu.Lock()
	defer term.mu.Unlock()
	return strings.Contains(term.screen.String(), text)
}

func (term *terminal) expect(keys, text string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	check(term.t, err)
	testfleet.Await(term.t, "the terminal to show "+text, func() bool { return term.shows(text) })
}

func TestShellUnderARealTerminal(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "audit: {record: command}\n"+fleetPlainConfig)
	s := newShell(t, f)
	defer s.hold()() // a shell does not wait for the turn
	cmd := f.Command("submit", "shell", "--session", t.Name())
	term := onTerminal(t, cmd)
	term.expect("", "/workspace")
	term.expect("stty size; tty\r", "30 100\r\n/dev/pts/")
	term.expect("sh -c 'echo $((6*7)); exec sleep 600'\r", "42")
	term.expect("\x03", "^C")
	term.expect(`until [ "$(stty size)" != "30 100" ]; do sleep 0.05; done; stty size`+"\r", "done")
	check(t, pty.Setsize(term.master, &pty.Winsize{Rows: 40, Cols: 120}))
	term.expect("", "40 120")
	providertest.Start(t, f.Command("yardctl", "audit", "--follow")).Await("shell  pending")
	term.expect("exit 3\r", "exit")
	_ = cmd.Wait()
	wantEqual(t, "the exit status", cmd.ProcessState.ExitCode(), 3)

	s.feed("echo $((6*7))\n", "shell").WantStatus(0).WantInStdout("42")
}

// echoServer is Python that writes its port to the file "port", and then answers each connection with all that it was sent.
const echoServer = `
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
open("port", "w").write(str(server.server_address[1]))
print("listening")
server.serve_forever()
`

func TestForwardBringsAPortHere(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	s := newShell(t, f)
	s.submit("forward", "0:8000").WantStatus(125).WantInStderr("not_found")
	s.submit("forward", "web").WantStatus(125).WantInStderr("LOCAL:PORT")
	task := strings.TrimSpace(s.submit("code", "--background", echoServer).Stdout)
	s.start(nil, nil, "logs", "--follow", task).Await("listening")

	reader, stdout := newPipe(t)
	forward := s.start(nil, stdout, "forward", "0:"+s.run("cat port").Stdout)
	line := make([]byte, 100)
	_, err := reader.Read(line)
	check(t, err)
	echo := func() {
		conn, err := net.Dial("tcp", string(regexp.MustCompile(`127\.0\.0\.1:\d+`).Find(line)))
		check(t, err)
		defer conn.Close()
		_, err = conn.Write([]byte("ping"))
		check(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite(), conn.SetDeadline(time.Now().Add(testfleet.Timeout))))
		got, err := io.ReadAll(conn)
		check(t, err)
		wantEqual(t, "the echo", string(got), "ping")
	}
	echo()
	f.KillWorker(t)
	echo()
	forward.Signal(syscall.SIGINT)
	forward.Wait().WantStatus(0)
	if jobs := s.submit("jobs").Stdout; strings.Contains(jobs, "forward") {
		t.Errorf("the tunnel's job is left: %s", jobs)
	}
}

func TestLongTransferShowsABarOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, fleetPlainConfig)
	path := writeFile(t, t.TempDir(), "large", strings.Repeat("x", 40<<20))
	wantEqual(t, "stderr", f.Submit(t, "put", path, "large").WantStatus(0).Stderr, "")
	for _, args := range [][]string{{"put", path, "large"}, {"get", "large", path}} {
		cmd := f.Command("submit", args...)
		onTerminal(t, cmd).expect("", " MB")
		check(t, cmd.Wait())
	}
}

// The shell splits each example, and --help has the program parse it and stop.
func TestEveryCommandHasAnExampleAndCompletes(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"submit", "worker", "yardctl"} {
		path := filepath.Join(binDir, program)
		complete := func(line string) []string {
			cmd := exec.Command(path)
			cmd.Env = append(os.Environ(), "COMP_LINE="+program+" "+line)
			return strings.Fields(providertest.Start(t, cmd).Wait().WantStatus(0).Stdout)
		}
		commands := complete("")
		wantContains(t, strings.Join(commands, " "), "completion")
		for len(commands) > 0 {
			command := commands[0]
			commands = commands[1:]
			help := runAs(t, "", program, append(strings.Fields(command), "--help")...).WantStatus(0).Stdout
			if strings.Contains(help, "<command>") {
				for _, sub := range complete(command + " ") {
					commands = append(commands, command+" "+sub)
				}
				continue
			}
			example := regexp.MustCompile(`Example:\s+` + program + ` (` + command + `.*)`).FindStringSubmatch(help)
			if example == nil {
				t.Errorf("%s %s has no example", program, command)
				continue
			}
			line := strings.Replace(example[1], command, command+" --help", 1)
			providertest.Start(t, exec.Command("sh", "-c", "task=t node=n id=i; "+path+" "+line)).Wait().WantStatus(0)
		}
	}
	runAs(t, "", "submit", "completion", "bash").Want(0, "complete -o default -C submit submit\n")
}

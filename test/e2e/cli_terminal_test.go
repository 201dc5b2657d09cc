package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// screenOf returns all that a submit command writes to a terminal, which must end with "end".
func (s shell) screenOf(subcommand string, args ...string) string {
	s.t.Helper()
	cmd := s.fleet.Command("submit", append(append([]string{subcommand}, s.flags...), args...)...)
	term := onTerminal(s.t, cmd)
	term.expect("", "end")
	_ = cmd.Wait() // the screen is what counts
	term.mu.Lock()
	defer term.mu.Unlock()
	return strings.ReplaceAll(term.screen.String(), "\r\n", "\n")
}

func TestTerminal_GetsOnlyColourAndCursorCodes(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	const (
		// A colour, the clipboard, a title, a query for that title, a DCS query, an APC and a cursor move.
		printed = "\x1b[31ma\x1b[0m\x1b]52;c;aGk=\x07b\x1b]0;title\x1b\\\x1b[21tc\x1bP$qm\x1b\\\x1b_G\x1b\\\x1b[2Kend\n"
		shown   = "\x1b[31ma\x1b[0mbc\x1b[2Kend\n"
	)
	command := "printf %s '" + printed + "'"

	subtest(t, f, "Run", func(t *testing.T, sh shell) {
		wantEqual(t, "stdout", sh.screenOf("run", command), shown)
		wantEqual(t, "stderr", sh.screenOf("run", command+" >&2"), shown)
		wantEqual(t, "a sequence in pieces", sh.screenOf("run", `printf '\033'; sleep 0.2; printf ']52;c;'; sleep 0.2; printf 'aGk=\aend\n'`), "end\n")
		wantEqual(t, "a pipe", sh.run(command+"; "+command+" >&2").Want(0, printed).Stderr, printed)
	})
	subtest(t, f, "ResultLogsAndGet", func(t *testing.T, sh shell) {
		task := sh.detach(command + " | tee file")
		for _, args := range [][]string{{"result", "--wait", task}, {"result", task}, {"result", "--follow", task}, {"logs", task}, {"get", "file", "-"}} {
			wantEqual(t, strings.Join(args, " "), sh.screenOf(args[0], args[1:]...), shown)
		}
	})
	subtest(t, f, "TheValueOfACell", func(t *testing.T, sh shell) {
		cell := fmt.Sprintf("class V:\n  def __repr__(self): return %q\nV()", strings.TrimSpace(printed))
		wantEqual(t, "the screen", sh.screenOf("code", "--context", "c", cell), shown)
	})
	subtest(t, f, "FileNames", func(t *testing.T, sh shell) {
		sh.run(`touch "$(printf '\033]52;c;aGk=\a\302\233end')"`).WantStatus(0)
		wantEqual(t, "the screen", sh.screenOf("ls"), `\x1b]52;c;aGk=\a\u009bend`+"\n")
	})
	subtest(t, f, "AShellAlsoGetsWhatAFullScreenProgramNeeds", func(t *testing.T, sh shell) {
		const fullScreen = "\x1b[?1049h\x1b[1;20r\x1b[?1049l"
		screen := sh.screenOf("shell", "--", "printf", "%s", fullScreen+printed)
		wantEqual(t, "the screen", screen, fullScreen+shown)
	})
}

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A loggedAgent is a client whose log the test reads.
type loggedAgent struct {
	*rawAgent
	log string
}

func connectLogged(t *testing.T, credentials string) loggedAgent {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	t.Cleanup(func() { log.Close() })
	c, err := client.Connect(t.Context(), client.Config{Credentials: credentials, Log: zerolog.New(log)})
	check(t, err)
	t.Cleanup(c.Close)
	return loggedAgent{&rawAgent{t: t, client: c}, log.Name()}
}

func (a loggedAgent) awaitLog(text string) {
	a.t.Helper()
	testfleet.Await(a.t, "the client to log "+text, func() bool { return strings.Contains(readFile(a.t, a.log), text) })
}

// echoing starts a job that repeats its streamed input. Each call of echo sends a line and reads it back, and end wants the job to complete.
func (a loggedAgent) echoing(session string, action client.Action) (echo func(line string), end func()) {
	t := a.t
	stdin, feed := io.Pipe()
	output, stdout := io.Pipe()
	done := make(chan *client.Result, 1)
	go func() {
		result, err := a.client.Do(testfleet.Context(t), action, client.Options{Session: session, Stdin: stdin, Stdout: stdout})
		stdin.CloseWithError(err)
		stdout.CloseWithError(err)
		done <- result
	}()
	lines := bufio.NewReader(output)
	echo = func(line string) {
		t.Helper()
		_, err := fmt.Fprintln(feed, line)
		check(t, err)
		got, err := lines.ReadString('\n')
		check(t, err)
		wantEqual(t, "the echo in "+session, strings.TrimSpace(got), line)
	}
	return echo, func() {
		t.Helper()
		feed.Close()
		_, _ = io.Copy(io.Discard, lines) // the result has any error
		if result := <-done; result.Status != wire.StatusCompleted || result.Err() != nil {
			t.Errorf("the job in %s ended as %s", session, rawJSON(result))
		}
	}
}

func TestClientTakesAReplacedCredentialsFile(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	// The layout is that of a Kubernetes secret.
	dir := t.TempDir()
	path := filepath.Join(dir, "agent.creds")
	mount := func(content []byte) error {
		version := t.TempDir()
		writeFile(t, version, "agent.creds", string(content))
		check(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
		return os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data"))
	}
	check(t, mount(fleet.Agent("ada").JSON()))
	check(t, os.Symlink("..data/agent.creds", path))
	inPlace := func(content []byte) error { return os.WriteFile(path, content, 0o600) }
	byRename := func(content []byte) error { return statedir.Write(path, content) }

	ada := connectLogged(t, path)
	echo, end := ada.echoing("stream", client.Command("cat"))
	echo("first")
	var last testfleet.Member
	for i, replace := range []func([]byte) error{mount, inPlace, byRename} {
		last = fleet.Agent("ada")
		check(t, replace(last.JSON()))
		ada.awaitLog(last.Record.Key.String())
		echo(fmt.Sprint("after ", i))
	}

	refused := fleet.Agent("ada")
	refused.NATSSeed = last.NATSSeed
	for report, content := range map[string][]byte{
		"not a Sandyard credentials file": last.JSON()[:200],
		"the agent acme/bob":              fleet.Agent("bob").JSON(),
		"the agent globex/ada":            fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.OtherTenant, Name: "ada"}).JSON(),
		"it is for another fleet":         testfleet.Start(t).Agent("ada").JSON(),
		"for the role":                    fleet.Operator.JSON(),
		"NATS refuses":                    refused.JSON(),
	} {
		check(t, byRename(content))
		ada.awaitLog(report)
	}
	echo("last")
	end()
	ada.run("s", "echo signed by the last good key")
	wantEqual(t, "reloads", strings.Count(readFile(t, ada.log), "credentials_reloaded"), 3)
	testfleet.Await(t, "the audit to name the last good key", func() bool {
		return strings.Contains(runAs(t, fleet.Operator.Path, "yardctl", "audit", "--json").Stdout, last.Record.Key.String())
	})
}

func TestRequestInDoubtRunsOnceUnderTheNextKey(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(fleetPlainConfig)
	link := rig.NewProxy(t, "127.0.0.1:0", strings.TrimPrefix(fleet.URL, "nats://"))
	old, next := fleet.Agent("ada"), fleet.Agent("ada")
	old.URLs = []string{"nats://" + link.Address}
	check(t, statedir.Write(old.Path, old.JSON()))
	ada := connectLogged(t, old.Path)
	published, err := rawNATS(t, fleet, fleet.Operator).SubscribeSync("sy.bell.>")
	check(t, err)
	ada.run("warm", "true")
	_, _, err = ada.client.Profiles(t.Context()) // so that the next request is sent without a question first
	check(t, err)

	link.Set(rig.Silent)
	// The stdin is read before the request is signed, so the file is replaced no earlier than that.
	stdin := replacingReader{strings.NewReader("x\n"), func() { check(t, statedir.Write(old.Path, next.JSON())) }}
	result, err := ada.client.Do(testfleet.Context(t), client.Command("cat >> tally; cat tally"), client.Options{Session: "s", Stdin: stdin})
	if err != nil || string(result.Stdout) != "x\n" || result.Repeated {
		t.Fatalf("the request in doubt gave %s", rawJSON(result))
	}
	link.Set(rig.Up) // which delivers the first copy, if the request was not held up before it was signed
	for signer := old.Record.Key; signer != next.Record.Key; {
		m, err := published.NextMsg(testfleet.Timeout)
		check(t, err)
		e, err := wire.OpenEnvelope(m.Data)
		check(t, err)
		signer = e.Key
	}
	ada.wantOutput("s", "cat tally", "x\n")
}

type replacingReader struct {
	*strings.Reader
	replace func()
}

func (r replacingReader) Read(p []byte) (int, error) {
	if r.Len() == 0 {
		r.replace()
	}
	return r.Reader.Read(p)
}

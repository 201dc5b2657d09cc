package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// A batchProcess is a fleet's own `submit batch`. It is the one way in that two builds share, and that starts no process for each request.
type batchProcess struct {
	requests *json.Encoder
	results  *json.Decoder
	sessions int
}

func (b *bench) startBatch(bin, config string) *batchProcess {
	cmd := b.newFleet(bin, config).command("submit", "batch")
	cmd.Stderr = os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	b.later(func() error { return errors.Join(stdin.Close(), cmd.Wait()) })
	return &batchProcess{requests: json.NewEncoder(stdin), results: json.NewDecoder(stdout)}
}

func (p *batchProcess) run(session string, argv ...string) error {
	if err := p.requests.Encode(map[string]any{"op": "run", "session": session, "argv": argv}); err != nil {
		return err
	}
	var result map[string]any
	if err := p.results.Decode(&result); err != nil {
		return err
	}
	if result["status"] != "completed" || result["exit_code"] != 0.0 {
		return fmt.Errorf("the job did not succeed: %v", result)
	}
	return nil
}

func (p *batchProcess) inNewSession() error {
	p.sessions++
	return p.run("new"+strconv.Itoa(p.sessions), "true")
}

// release has this build take turns with two fleets of the last release. The second shows how much of a ratio is noise.
func release(b *bench) {
	if *released == "" {
		check(errors.New("name the folder of the last release's programs with -released"))
	}
	origin, old := b.startRegistry(), must(filepath.Abs(*released))
	startAll := func(config string) []*batchProcess {
		return []*batchProcess{b.startBatch(*bin, config), b.startBatch(old, config), b.startBatch(old, config)}
	}
	rows := [][]string{{"median", "this build", "the release", "ratio", "the release against itself"}}
	addRow := func(name string, fleets []*batchProcess, samples int, step func(*batchProcess) error) {
		var subjects []*subject
		for _, p := range fleets {
			subjects = append(subjects, timed(name, func() error { return step(p) }))
		}
		measure(samples, subjects...)
		ours, theirs, again := subjects[0].median(), subjects[1].median(), subjects[2].median()
		rows = append(rows, []string{name, fmt.Sprintf("%.2f ms", ours), fmt.Sprintf("%.2f ms", theirs), fmt.Sprintf("%.2f", ours/theirs), fmt.Sprintf("%.2f", again/theirs)})
	}
	plain, networked := startAll(localProfile), startAll(origin.config)
	addRow("warm true", plain, *samples, func(p *batchProcess) error { return p.run("warm", "true") })
	addRow("first command of a new session", plain, 80, (*batchProcess).inNewSession)
	addRow("1 GiB from a host that is named in full", networked, 3, func(p *batchProcess) error { return p.run("warm", origin.download(namedHost)...) })
	addRow("1 GiB from a registry", networked, 3, func(p *batchProcess) error { return p.run("warm", origin.download(registryHost)...) })
	check(display.Table(os.Stdout, rows))
}

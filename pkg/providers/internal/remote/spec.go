package remote

import (
	"path"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A spec tells helper/supervisor.py what to run. No shell reads any of it, but the job's own.
type spec struct {
	Argv    []string `json:"argv"`
	Source  string   `json:"source"` // on descriptor 3
	Env     []string `json:"env"`
	Cwd     string   `json:"cwd"`
	Timeout float64  `json:"timeout"` // seconds
	// Spare leaves the job running at its timeout or cancel.
	Spare bool `json:"spare"`
	// WholeInput holds the start back until all of the input has come.
	WholeInput bool    `json:"whole_input"`
	Repair     *repair `json:"repair"`
	// Script has Source run from a file.
	Script *stream.Script `json:"script"`
}

// A repair is a stream.Repair with absolute paths.
type repair struct {
	Marker string   `json:"marker"`
	Argv   []string `json:"argv"`
	Debris []string `json:"debris"`
}

// specFor returns a *wire.Error if the job cannot run.
func (s *Sandbox) specFor(job providers.Job) (*spec, error) {
	r := job.Request
	if r.Concurrent() || r.Context != "" {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "this sandbox has no contexts, background jobs, shells or ports")
	}
	out := &spec{Env: []string{}, Cwd: s.remote.Workspace, Timeout: job.Timeout.Seconds(), Spare: s.options.Attached}
	if r.Op.IsFile() {
		args, err := fileArguments(r, s.site.Home)
		out.Argv, out.Source = slices.Concat([]string{s.remote.Python}, pythonFlags, []string{stream.SourcePath}, args), source("files")
		out.WholeInput = r.Op == wire.OpPut
		return out, err
	}

	p, err := s.site.For(r)
	if err != nil {
		return nil, err
	}
	out.Argv, out.Source, out.Env = p.Argv, p.Source, p.Env
	if p.Script != nil {
		out.Argv, out.Script = p.Script.Argv, p.Script
	} else if len(p.Argv) == 0 {
		out.Argv, out.Source = stream.ShellProgram(s.remote.Shell, p.Command)
	}
	if inside, ok := wire.WorkspacePath(p.Dir); ok {
		out.Cwd = path.Join(out.Cwd, inside)
	} else if path.IsAbs(p.Dir) {
		out.Cwd = p.Dir
	} else {
		out.Cwd = path.Join(out.Cwd, p.Dir)
	}
	if fix := p.Repair; fix != nil {
		out.Repair = &repair{Marker: path.Join(fix.Home, fix.Marker), Argv: fix.Argv, Debris: []string{}}
		for _, pattern := range slices.Concat(fix.Debris, fix.Links) {
			out.Repair.Debris = append(out.Repair.Debris, path.Join(fix.Home, pattern))
		}
	}
	return out, nil
}

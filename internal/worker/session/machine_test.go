package session_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A machine holds the session's sandbox, and notes what is done to it. It outlasts any worker.
type machine struct {
	fleet *fleet
	// guest says that the sandbox keeps its jobs' outcomes and turns an earlier owner away, as a guest does.
	// Without one it starts whatever it is told to, as a hosted service does.
	guest    bool
	brokered bool

	mu              sync.Mutex
	exists, running bool
	boot            int
	newest          uint64
	ends            map[uint64]time.Time // of this boot's jobs
	runs            map[string]int
	faults          []string
	// files stands for the volume's, and opened is the last Ref.
	files  wire.Tree
	opened providers.Ref
}

// act counts something that cannot be undone. It needs the mutex.
func (m *machine) act(p *process, id string) {
	m.runs[id]++
	if !m.fleet.owns(p.generation) {
		m.faults = append(m.faults, fmt.Sprintf("a worker that had been replaced carried out %q", id))
	}
}

func (m *machine) kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = false
}

// A provider is a process's way to the machine.
type provider struct {
	*machine
	process *process
}

func (p provider) Capabilities() wire.Capabilities {
	return wire.Capabilities{
		Operations: slices.Concat(wire.SandboxOps(), wire.ConcurrentOps(), []wire.Op{wire.OpEdit}), Languages: []string{"python"}, Ecosystems: []string{"python"},
		Background: true, Movable: true, Collects: p.guest, Brokered: p.brokered, Snapshots: true, Mounts: true,
	}
}

func (p provider) Open(_ context.Context, ref providers.Ref) (providers.Sandbox, error) {
	if err := p.process.step(); err != nil {
		return nil, err
	}
	opened, err := p.open(ref)
	return opened, errors.Join(err, p.process.step())
}

func (p provider) open(ref providers.Ref) (providers.Sandbox, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ref.Existing && !p.running {
		return nil, providers.ErrGone
	}
	if !p.running {
		p.running, p.boot, p.newest, p.ends = true, p.boot+1, 0, map[uint64]time.Time{}
	}
	if p.guest && ref.Generation < p.newest {
		return nil, providers.ErrSuperseded
	}
	if ref.Base != nil && (p.opened.Base == nil || ref.Base.Serial > p.opened.Base.Serial) {
		p.files = ref.Base.Tree
	}
	p.opened = ref
	created := !p.exists
	p.exists, p.newest = true, ref.Generation
	return &connection{provider: p, generation: ref.Generation, info: providers.Info{Handle: "box", Boot: strconv.Itoa(p.boot), Created: created}}, nil
}

func (p provider) Stop(context.Context, providers.Handle) error {
	p.mu.Lock()
	p.act(p.process, "a stop")
	p.running = false
	p.mu.Unlock()
	return p.process.step()
}

func (p provider) Destroy(context.Context, providers.Handle) error {
	p.mu.Lock()
	if p.exists {
		p.act(p.process, subjectID)
	}
	p.exists, p.running = false, false
	p.mu.Unlock()
	return p.process.step()
}

func (p provider) Capture(context.Context, providers.Ref, providers.LayerWriter) (providers.Captured, error) {
	p.mu.Lock()
	files := p.files
	p.mu.Unlock()
	return providers.Captured{Tree: files}, p.process.step()
}

func (provider) List(context.Context) ([]providers.Listing, error) { return nil, nil }

type connection struct {
	provider
	generation uint64
	info       providers.Info
}

func (c *connection) Info() providers.Info { return c.info }
func (*connection) Lost() <-chan struct{}  { return nil }
func (*connection) Close() error           { return nil }

// Run takes a second over any job but one in the background, which takes half an hour. A get yields a module.
func (c *connection) Run(ctx context.Context, job providers.Job) (providers.Exit, error) {
	ends, err := c.start(job)
	if err = errors.Join(err, c.process.step()); err != nil {
		return providers.Exit{}, err
	}
	if job.Started != nil {
		job.Started(1)
	}
	exit := providers.Exit{Status: wire.StatusCompleted}
	select {
	case <-time.After(time.Until(ends)):
	case <-job.Cancel:
		exit.Status = wire.StatusCancelled
	case <-ctx.Done():
		return providers.Exit{}, ctx.Err()
	}
	if job.Request.Op == wire.OpGet {
		exit.File = &wire.Content{Size: int64(len(emptyModule))}
		_, err = job.Stdout.WriteAt([]byte(emptyModule), 0)
	}
	return exit, errors.Join(err, c.process.step())
}

func (c *connection) start(job providers.Job) (ends time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ends, known := c.ends[job.Seq]
	switch {
	case !c.running || c.info.Boot != strconv.Itoa(c.boot):
		return ends, errors.New("connection reset")
	case c.guest && c.generation < c.newest:
		return ends, providers.ErrSuperseded
	case c.guest && known:
		return ends, nil
	case !c.guest && !job.Fresh:
		return ends, providers.ErrForgotten
	}
	c.act(c.process, job.ID)
	if ends = time.Now().Add(time.Second); job.Request.Background {
		ends = time.Now().Add(30 * time.Minute)
	}
	c.ends[job.Seq] = ends
	return ends, nil
}

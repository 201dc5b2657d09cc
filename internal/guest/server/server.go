// Package server is the guest's end of the stream. It runs jobs, and holds their
// outcomes for whichever worker comes to collect them.
package server

import (
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/pkg/process"
)

const handshakeTimeout = 5 * time.Second

// Options configure a Server.
type Options struct {
	// Start starts a job's process.
	Start func(process.Spec) (*process.Process, error)
	// Survivors, if set, names the processes that jobs have left running.
	Survivors func() ([]string, error)
	// Workspace is the folder that requests call wire.Workspace, and Temp that for temporary files.
	Workspace, Temp string
	// FileHelper is the argv of a program that calls files.Serve, and ForwardHelper of one that calls Forward with a further argument.
	FileHelper, ForwardHelper []string
	// Pids is the limit to name when no process can be started. Zero means unknown.
	Pids int64
	// Linger is how long to wait with no worker and no running job.
	Linger time.Duration
	// ImageEnv, if not nil, holds the variables of a container's image. A job's own win, and its PATH goes first.
	ImageEnv []string
	// Image, if set, is what the sandbox's root was made from.
	Image *Image
	// Confined says that the guest may hold what its jobs must not reach, so that it follows no link in /proc for them.
	Confined bool
	// Redirected says that standin.Redirect has set up the sandbox's network, or will have before a name is allowed.
	Redirected bool
	// Queries, if set, brings the DNS queries that come before that.
	Queries net.PacketConn
	// Stores are trust stores that the guest can write, although the root is read-only.
	Stores []trust.Store
	// MemoryKills, if set, counts the processes that the memory limit has killed.
	MemoryKills func() int64
	// Began, if set, is called as each job begins.
	Began func()
	// Pause, if set, stops every process of every job.
	Pause func() (resume func(), err error)
	// ServeVolume, if set, captures and fills the sandbox's volume for a worker.
	ServeVolume func(io.ReadWriter) error
}

// A Server serves one worker at a time.
type Server struct {
	options     Options
	welcome     stream.Welcome // as far as it never changes
	idle        *time.Timer
	egressSetup egressSetup
	contexts    contexts
	pauser      *pauser
	kills       atomic.Int64 // for memory, that a job has been blamed for

	mu         sync.Mutex
	generation uint64
	highestSeq uint64
	session    *yamux.Session // nil while no worker is attached
	brokered   *brokerLink    // on session, once its worker takes the proxy's connections
	latest     *job           // of those that took their turn
	asides     map[uint64]*job
	running    int
}

// New returns a Server, having cleared the unfinished uploads and the scripts that its predecessor left.
func New(options Options) *Server {
	files.ClearStaging(options.Workspace, files.StagingFolder, options.withRights)
	discardScripts(&options)
	if options.writableRoot() {
		options.prepareRoot()
	}
	welcome := stream.Welcome{Boot: rand.Text(), HasRunFolder: options.Confined && isFolder(stream.RunFolder), Transparent: options.Redirected, PlainHTTP: true}
	if options.Image != nil {
		welcome.Image = &stream.Image{Env: options.Image.Env, WritableRoot: options.writableRoot()}
	}
	welcome.Pauses, welcome.HasVolume = options.Pause != nil, options.ServeVolume != nil
	welcome.Syncs, welcome.CellKinds = true, true
	pauser := &pauser{pause: options.Pause}
	options.Start = pauser.guard(options.Start)
	return &Server{options: options, welcome: welcome, pauser: pauser, idle: time.NewTimer(options.Linger), asides: map[uint64]*job{}}
}

// Abandoned yields when no worker has been attached, and no job has run, for Linger.
func (s *Server) Abandoned() <-chan time.Time { return s.idle.C }

// Attach shakes hands over conn and, unless it refuses, serves conn in the
// background in place of the previous connection. It owns conn.
func (s *Server) Attach(conn io.ReadWriteCloser) {
	defer time.AfterFunc(handshakeTimeout, func() { conn.Close() }).Stop()
	frames := stream.NewFramer(conn, stream.MaxRequestBytes)
	var hello stream.Hello
	if _, err := frames.Receive(&hello); err != nil {
		conn.Close()
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	welcome, oldest := s.welcome, stream.OldestVersion
	welcome.Superseded, welcome.UnusedFrom = hello.Generation < s.generation, s.highestSeq+1
	if welcome.Image != nil {
		oldest = stream.ImageVersion
	}
	if version := min(hello.Newest, stream.NewestVersion); version >= max(hello.Oldest, oldest) {
		welcome.Version = version
	}
	// Answering comes first, so that a worker that gave up waiting displaces nobody.
	if frames.Send(welcome, nil) != nil || welcome.Superseded || welcome.Version == 0 {
		conn.Close()
		return
	}
	session, err := stream.GuestSession(conn)
	if err != nil {
		conn.Close()
		return
	}
	if s.session != nil {
		_ = s.session.Close()
	}
	s.session, s.brokered, s.generation = session, nil, hello.Generation
	s.resetIdle()
	go s.serveSession(session)
}

// Accept passes each connection to handle, one at a time, until the listener is closed.
func Accept(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(100 * time.Millisecond) // out of descriptors or memory, for now
		}
	}
}

// resetIdle needs s.mu.
func (s *Server) resetIdle() {
	if s.session == nil && s.running == 0 {
		s.idle.Reset(s.options.Linger)
	} else {
		s.idle.Stop()
	}
}

func (s *Server) serveSession(session *yamux.Session) {
	for {
		st, err := session.AcceptStream()
		if err != nil {
			break
		}
		go s.serveStream(st)
	}
	_ = session.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == session {
		s.session, s.brokered = nil, nil
		s.resetIdle()
	}
}

func (s *Server) serveStream(st *yamux.Stream) {
	defer func() { _ = st.Close() }()
	frames := stream.NewFramer(st, stream.MaxRequestBytes)
	var request stream.Request
	if _, err := frames.Receive(&request); err != nil {
		return
	}
	if request.Egress != nil {
		s.serveEgress(st, frames, request.Egress)
		return
	}
	if request.Pause && s.welcome.Pauses {
		s.pauser.serve(st, frames)
		return
	}
	if request.Volume && s.welcome.HasVolume {
		serveVolume(st, s.options.ServeVolume)
		return
	}
	if request.Processes && s.options.Survivors != nil {
		if names, err := s.options.Survivors(); err == nil {
			_ = frames.Send(stream.Event{Kind: stream.EventProcesses, Names: names[:min(len(names), stream.MaxProcessNames)]}, nil)
		}
		return
	}
	j, fresh, attached := s.find(st.Session(), request)
	switch {
	case !attached:
	case j == nil:
		_ = frames.Send(stream.Event{Kind: stream.EventForgotten}, nil)
	case request.Job != nil:
		if request.Job.Cancelled {
			j.cancel()
		}
		// The follower comes before the process, so that it misses no output.
		f := j.output.follow(request.Job)
		if fresh {
			go s.run(j, request.Job)
		}
		j.report(f, st, frames)
	case request.Input:
		j.input.feed(st, frames)
	}
}

// find returns the job that a request is about, or nil if that is not held. A
// fresh job is the caller's to start. A request that was still on its way when
// its connection was replaced finds that it is not attached.
func (s *Server) find(from *yamux.Session, request stream.Request) (j *job, fresh, attached bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case from != s.session:
		return nil, false, false
	case s.latest != nil && request.Seq == s.latest.seq:
		return s.latest, false, true
	case s.asides[request.Seq] != nil, request.Job == nil:
		return s.asides[request.Seq], false, true
	case request.Job.Aside:
		maps.DeleteFunc(s.asides, func(seq uint64, old *job) bool {
			return seq < request.Seq && closed(old.ended) && !slices.Contains(request.Job.Keep, seq)
		})
		j = newJob(request.Seq, request.Job)
		s.asides[j.seq] = j
	case s.latest != nil && request.Seq < s.latest.seq:
		return nil, false, true
	default:
		j = newJob(request.Seq, request.Job)
		s.latest = j
	}
	s.highestSeq = max(s.highestSeq, j.seq)
	s.running++
	return j, true, true
}

// named returns the job of that name, if it is held.
func (s *Server) named(name string) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.asides {
		if j.name == name {
			return j
		}
	}
	if s.latest != nil && s.latest.name == name {
		return s.latest
	}
	return nil
}

func (s *Server) run(j *job, spec *stream.Job) {
	if s.options.Began != nil {
		s.options.Began()
	}
	s.egressSetup.files.restore(&s.options)
	exit := s.carryOut(j, spec)
	if exit.Code != 0 && s.options.MemoryKills != nil {
		kills := s.options.MemoryKills()
		exit.OutOfMemory = kills > s.kills.Swap(kills)
	}
	close(j.ended)
	j.output.finish(exit)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	s.resetIdle()
}

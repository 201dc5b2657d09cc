package server

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// workerTimeout lets a connection or a lookup outwait a worker's restart.
const workerTimeout = 10 * time.Second

var errNoWorker = errors.New("no worker is attached to the sandbox")

// A brokerLink is a worker that takes the sandbox's connections.
type brokerLink struct {
	session *yamux.Session
	// answers says that it takes a Lookup.
	answers bool

	asking  sync.Mutex // held from a Lookup to its Verdict
	sending sync.Mutex
	frames  *stream.Framer // of the egress stream
}

func (l *brokerLink) send(message any) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	return l.frames.Send(message, nil)
}

// A broker returns the link to the worker that is attached, or nil.
type broker func() *brokerLink

// try calls use with each worker that attaches, until that succeeds or workerTimeout has passed.
func (b broker) try(use func(*brokerLink) error) error {
	for deadline := time.Now().Add(workerTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if link := b(); link != nil && use(link) == nil {
			return nil
		}
	}
	return errNoWorker
}

// ask returns the broker's verdict. A worker that takes no Lookup allows nothing.
func (b broker) ask(lookup stream.Lookup) (allowed bool, err error) {
	var verdict stream.Verdict
	err = b.try(func(link *brokerLink) error {
		if !link.answers {
			return nil
		}
		link.asking.Lock()
		defer link.asking.Unlock()
		if err := link.send(stream.Report{Lookup: &lookup}); err != nil {
			return err
		}
		_, err := link.frames.Receive(&verdict)
		return err
	})
	return verdict.Allowed, err
}

// A brokerStream is one connection to the broker.
type brokerStream struct {
	*yamux.Stream
	link *brokerLink
	in   *bufio.Reader
}

func (b broker) open() (*brokerStream, error) {
	out := new(brokerStream)
	err := b.try(func(link *brokerLink) (err error) {
		out.link = link
		out.Stream, err = link.session.OpenStream()
		return err
	})
	if err != nil {
		return nil, err
	}
	out.in = bufio.NewReader(out.Stream)
	return out, nil
}

// connect asks for a tunnel to "host:port". If it gets none, it returns the broker's whole answer, or one of its own.
func (b broker) connect(target string) (tunnel *brokerStream, refusal []byte) {
	out, err := b.open()
	if err != nil {
		return nil, []byte(noWorkerReply)
	}
	const established = "HTTP/1.1 200"
	_, _ = fmt.Fprintf(out, "CONNECT %s HTTP/1.1\r\n\r\n", target) // a failure shows in the reply
	if status, _ := out.in.Peek(len(established)); string(status) == established {
		if _, err := http.ReadResponse(out.in, &http.Request{Method: http.MethodConnect}); err == nil { //nolint:bodyclose // its body is the tunnel
			return out, nil
		}
	}
	defer func() { _ = out.Close() }()
	refusal, _ = io.ReadAll(out.in)
	return nil, refusal
}

// carry splices a job's connection to the stream, and closes both. If either breaks, it has the worker end the
// stream and waits until it has, so that the worker never holds more streams than the proxy has room for.
func (s *brokerStream) carry(job end, reply io.Reader) {
	defer func() { _ = s.Close() }()
	broken := splice(job, end{s.Stream, reply})
	job.conn.Close()
	if broken {
		_ = s.link.send(stream.Report{Aborted: s.StreamID()}) // fails if the worker is gone, or too old to listen
		_ = s.SetReadDeadline(time.Now().Add(workerTimeout))
		_, _ = io.Copy(io.Discard, s.Stream)
	}
}

package duplex

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"slices"
	"testing"
	"time"
)

// A container is a guest's stdio, which workers use one after another.
type container struct {
	stdin, stdout *os.File
	accepted      chan io.ReadWriteCloser
}

func (c *container) Read(p []byte) (int, error)  { return c.stdout.Read(p) }
func (c *container) Write(p []byte) (int, error) { return c.stdin.Write(p) }
func (*container) Close() error                  { return nil } // as with an engine, the guest hears nothing

func start(t *testing.T, timing Timing) *container {
	t.Helper()
	in, stdin, err1 := os.Pipe()
	stdout, out, err2 := os.Pipe()
	if err1 != nil || err2 != nil {
		t.Fatal(err1, err2)
	}
	c := &container{stdin: stdin, stdout: stdout, accepted: make(chan io.ReadWriteCloser, 2)}
	go func() { _ = Serve(in, out, timing, func(conn io.ReadWriteCloser) { c.accepted <- conn }) }()
	closeAll := func() { in.Close(); stdin.Close(); stdout.Close(); out.Close() }
	deadline := time.AfterFunc(time.Minute, closeAll)
	t.Cleanup(func() { deadline.Stop(); closeAll() })
	return c
}

func (c *container) connect(t *testing.T) (worker, guest io.ReadWriteCloser) {
	t.Helper()
	worker = Dial(c)
	if _, err := worker.Write(nil); err != nil {
		t.Fatal(err)
	}
	return worker, <-c.accepted
}

func pass(t *testing.T, from io.Writer, to io.Reader, want []byte) {
	t.Helper()
	go func() { _, _ = from.Write(want) }()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(to, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %.20q with error %v, want %.20q", got, err, want)
	}
}

func encode(p packet) []byte {
	var b bytes.Buffer
	_ = (&writer{w: &b}).send(p)
	return b.Bytes()
}

func TestNextWorkerConnectsWhereverTheLastWasCutOff(t *testing.T) {
	t.Parallel()
	large := make([]byte, 3*maxPayload)
	rand.Read(large)
	// The half-sent data looks like a packet that opens a connection.
	decoy := encode(packet{id: id{1}, kind: kindOpen})
	for _, cut := range []int{1, len(magic), headerBytes - 1, headerBytes, headerBytes + len(decoy), headerBytes + len(decoy) + idBytes - 2} {
		c := start(t, DefaultTiming)
		killed, old := c.connect(t)
		leaked := make(chan []byte)
		go func() {
			rest, _ := io.ReadAll(old)
			leaked <- rest
		}()
		go func() { _, _ = old.Write([]byte("output that nobody read")) }()
		dead, _ := killed.(*dialled)
		if _, err := c.Write(encode(packet{dead.id, kindData, decoy})[:cut]); err != nil {
			t.Fatal(err)
		}

		worker, guest := c.connect(t)
		pass(t, worker, guest, large)
		pass(t, guest, worker, large)
		if rest := <-leaked; len(rest) > 0 {
			t.Errorf("cut at %d: the old connection got %q", cut, rest)
		}
	}
}

func TestGuestDropsOnlyAWorkerThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	c := start(t, Timing{AfterWrite: time.Millisecond, WhenIdle: time.Millisecond, Answer: time.Second})
	worker, guest := c.connect(t)
	time.AfterFunc(1500*time.Millisecond, func() { _, _ = guest.Write([]byte("late")) }) // past a whole probe and its answer
	if n, err := worker.Read(make([]byte, 4)); n != 4 {
		t.Fatalf("a worker that was answering read %d bytes, with error %v", n, err)
	}
	if _, err := guest.Read(make([]byte, 1)); err == nil { // the worker no longer reads, and so no longer answers
		t.Error("the guest read something")
	}
	if _, err := worker.Read(make([]byte, 1)); err == nil {
		t.Error("the worker was not told that it had been dropped")
	}
}

// slowReturn passes on what is written at once, and returns only when told to.
type slowReturn struct {
	io.ReadCloser
	written chan []byte
	proceed chan struct{}
}

func (s slowReturn) Write(p []byte) (int, error) {
	s.written <- p
	<-s.proceed
	return len(p), nil
}

func TestWorkerAnswersAProbeThatComesWhileItIsAnswering(t *testing.T) {
	t.Parallel()
	in, guest := io.Pipe()
	pipes := slowReturn{in, make(chan []byte, 2), make(chan struct{})}
	worker, _ := Dial(pipes).(*dialled)
	for _, nth := range []string{"first", "second"} {
		go func() {
			_, _ = guest.Write(slices.Concat(encode(packet{worker.id, kindProbe, nil}), encode(packet{worker.id, kindData, []byte("x")})))
		}()
		if _, err := worker.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		if nth == "second" {
			close(pipes.proceed)
		}
		select {
		case <-pipes.written:
		case <-time.After(time.Minute):
			t.Fatalf("the %s probe got no answer", nth)
		}
	}
}

package server

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// A codeCell is for an interpreter whose source the worker has sent: Python's or Node's.
type codeCell struct {
	cellParts
	displays *os.File
}

// launch gives the interpreter this cell's stdio, where a failure to start then shows.
func (c *codeCell) launch(_ *interpreter, socket *os.File) (*process.Process, error) {
	spec, source, err := c.job.resolve(c.options, c.program)
	if err != nil {
		return nil, err
	}
	spec.Files = c.stdio
	return c.job.launch(c.options, spec, c.pipes, source, socket)
}

func (c *codeCell) run(in *interpreter) (code int, err error) {
	files := append(slices.Clip(c.stdio), c.displays)
	if c.pipes.named != nil {
		_, err = in.socket.Write(c.encode(files))
	} else {
		c.job.user.take(files)
		err = sendWithFiles(in.socket, c.encode(nil), files)
	}
	if err != nil {
		return 0, err
	}
	status, err := in.answers.ReadByte()
	return int(status), err
}

// encode gives a 32-bit length, and then the files' paths, the code, the cwd and each variable, with a NUL between them.
func (c *codeCell) encode(named []*os.File) []byte {
	var fields []string
	for _, file := range named {
		fields = append(fields, file.Name())
	}
	fields = append(fields, c.program.Cell.Code, c.dir)
	for name, value := range c.program.Cell.Env {
		fields = append(fields, name+"="+value)
	}
	text := strings.Join(fields, "\x00")
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
}

func (c *codeCell) interrupt(in *interpreter, since process.Epoch, answered <-chan struct{}) {
	_ = in.socket.SetDeadline(time.Now().Add(interruptGrace))
	if !in.process.Interrupt(since, interruptGrace) {
		in.process.Kill()
	}
	// Node misses a signal that comes just as a cell starts, or reaches its first await.
	for c.program.Cell.Kind == stream.CellNode {
		select {
		case <-answered:
			return
		case <-time.After(interruptGrace / 8):
			in.process.SignalAlone(syscall.SIGINT)
		}
	}
}

func sendWithFiles(socket *os.File, data []byte, files []*os.File) error {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
	}
	var sent int
	err := onDescriptor(socket, func(fd int) (err error) {
		sent, err = syscall.SendmsgN(fd, data, syscall.UnixRights(fds...), nil, 0)
		return err
	})
	if err == nil && sent < len(data) {
		_, err = socket.Write(data[sent:])
	}
	return err
}

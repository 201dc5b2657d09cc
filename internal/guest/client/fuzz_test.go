package client_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A rising takes output only at rising offsets.
type rising struct {
	t    *testing.T
	next int64
}

func (r *rising) WriteAt(p []byte, offset int64) (int, error) {
	if offset < r.next || offset+int64(len(p)) <= offset {
		r.t.Errorf("got %d bytes at %d, after %d", len(p), offset, r.next)
	}
	r.next = offset + int64(len(p))
	return len(p), nil
}

// FuzzRun has a guest send any bytes beneath the multiplexer, then any on a job's stream, and hang up.
func FuzzRun(f *testing.F) {
	for _, end := range []stream.Exit{
		{Status: wire.StatusCompleted, Code: 3, File: &wire.Content{Size: 2, Mode: 0o644}},
		{Status: wire.StatusRefused, Error: &wire.Error{Code: wire.CodeNotFound, Message: "\x1b[2J"}},
	} {
		var events bytes.Buffer
		for kind := stream.EventStdout; kind <= stream.EventDisplays; kind++ {
			if kind != stream.EventExit && kind != stream.EventForgotten {
				_ = stream.NewFramer(&events, 0).Send(stream.Event{Kind: kind, Offset: 1}, []byte("hi"))
			}
		}
		_ = stream.NewFramer(&events, 0).Send(stream.Event{Kind: stream.EventExit, Exit: &end}, nil)
		f.Add([]byte{0, 1, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0}, events.Bytes()) // accepts stream 1
	}
	f.Fuzz(func(t *testing.T, beneath, events []byte) {
		c, err := attach(t, welcome, func(conn net.Conn) {
			defer conn.Close()
			_, _ = io.ReadFull(conn, make([]byte, 2*12)) // the stream's opening, and the header of its request
			_, _ = stream.NewFramer(conn, stream.MaxRequestBytes).Receive(&stream.Request{})
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			header := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 0, 0, 0, 0, 1}, uint32(len(events)))
			_, _ = conn.Write(slices.Concat(beneath, header, events))
		})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		got, err := c.Run(ctx, client.Job{Seq: 1, Stdout: &rising{t: t}, Stderr: &rising{t: t}, Displays: &rising{t: t}})
		if errors.Is(err, context.DeadlineExceeded) {
			t.Fatal("Run waited for a guest that had gone")
		}
		if err != nil {
			return
		}
		failed := got.Status == wire.StatusRefused || got.Status == wire.StatusFailed
		ended := got.Status == wire.StatusCompleted || got.Status == wire.StatusTimedOut || got.Status == wire.StatusCancelled
		if !failed && !ended || failed != (got.Error != nil) || got.Code != got.Code&0xff || got.Nanos < 0 {
			t.Errorf("Run = %+v, which no job can end as", got)
		}
		if f := got.File; f != nil && (f.Size < 0 || f.Size > wire.MaxFileBytes || f.Mode > 0o777) {
			t.Errorf("Run gave the file %+v", f)
		}
		if e := got.Error; e != nil && (e.Code == wire.CodePermissionDenied || len(e.Message) > 4000 || !utf8.ValidString(e.Message) || strings.ContainsFunc(e.Message, unicode.IsControl)) {
			t.Errorf("Run gave the error %q, want a short, printable one that is not the policy's", e)
		}
	})
}

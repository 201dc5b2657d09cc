package client_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/yamux"
	"go.uber.org/goleak"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var welcome = stream.Welcome{Version: stream.NewestVersion, Boot: "0123456789"}

// attach connects to a mock guest, which answers the handshake and then does what it likes.
func attach(t *testing.T, answer stream.Welcome, then func(net.Conn)) (*client.Client, error) {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close(); theirs.Close() })
	go func() {
		frames := stream.NewFramer(theirs, stream.MaxRequestBytes)
		_, _ = frames.Receive(&stream.Hello{})
		_ = frames.Send(answer, nil)
		then(theirs)
	}()
	return client.Attach(t.Context(), ours, 1, nil)
}

// run runs a job on a mock guest, which replies and keeps the stream open.
func run(t *testing.T, reply func(*yamux.Stream)) (stream.Exit, error) {
	c, err := attach(t, welcome, func(conn net.Conn) {
		session, _ := stream.GuestSession(conn)
		if s, err := session.AcceptStream(); err == nil {
			reply(s)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	exit, err := c.Run(ctx, client.Job{Seq: 1})
	if errors.Is(err, context.DeadlineExceeded) {
		t.Fatal("Run waited for more")
	}
	return exit, err
}

func send(payload string, events ...any) func(*yamux.Stream) {
	return func(s *yamux.Stream) {
		for _, event := range events {
			_ = stream.NewFramer(s, 0).Send(event, []byte(payload))
		}
	}
}

func raw(size, payloadSize uint32, rest string) func(*yamux.Stream) {
	return func(s *yamux.Stream) {
		_, _ = s.Write(append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, size), payloadSize), rest...))
	}
}

func exit(e stream.Exit) func(*yamux.Stream) {
	return send("", stream.Event{Kind: stream.EventExit, Exit: &e})
}

func TestAttach_RefusesABadWelcome(t *testing.T) {
	t.Parallel()
	for _, answer := range []stream.Welcome{
		{Boot: welcome.Boot},
		{Version: stream.OldestVersion - 1, Boot: welcome.Boot},
		{Version: stream.NewestVersion + 1, Boot: welcome.Boot},
		{Version: stream.NewestVersion},
		{Version: stream.NewestVersion, Boot: strings.Repeat("x", 65)},
		{Version: stream.NewestVersion, Boot: "../../other\n"},
		{Version: stream.NewestVersion, Boot: welcome.Boot, Superseded: true},
	} {
		if _, err := attach(t, answer, func(net.Conn) {}); err == nil {
			t.Errorf("Attach accepted %+v", answer)
		}
	}
}

func TestRun_RefusesWhatNoHonestGuestSends(t *testing.T) {
	t.Parallel()
	out := func(offset int64) stream.Event { return stream.Event{Kind: stream.EventStdout, Offset: offset} }
	for name, reply := range map[string]func(*yamux.Stream){
		"a huge message": raw(math.MaxUint32, 0, ""),
		"a huge payload": raw(1, stream.MaxPayloadBytes+1, "\x80"),
		"a length bomb":  raw(5, 0, "\xdf\xff\xff\xff\xff"),
		"a wrong type": send("", struct {
			Kind string `msgpack:"kind"`
		}{"exit"}),
		"an unknown event":   send("", stream.Event{Kind: 99}),
		"empty output":       send("", out(0)),
		"a negative offset":  send("x", out(-1)),
		"a falling offset":   send("xy", out(5), out(6)),
		"a vast offset":      send("x", out(math.MaxInt64)),
		"two input streams":  send("", stream.Event{Kind: stream.EventWantInput}, stream.Event{Kind: stream.EventWantInput}),
		"no exit":            send("", stream.Event{Kind: stream.EventExit}),
		"a worker's status":  exit(stream.Exit{Status: wire.StatusPending}),
		"an exit code":       exit(stream.Exit{Status: wire.StatusCompleted, Code: 256}),
		"a negative time":    exit(stream.Exit{Status: wire.StatusCompleted, Nanos: -1}),
		"a bare refusal":     exit(stream.Exit{Status: wire.StatusRefused}),
		"a set-user-ID file": exit(stream.Exit{Status: wire.StatusCompleted, File: &wire.Content{Mode: 0o4755}}),
		"a ping":             func(s *yamux.Stream) { _, _ = s.Session().Ping() },
		"a stream":           func(s *yamux.Stream) { _, _ = s.Session().OpenStream() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got, err := run(t, reply); err == nil {
				t.Errorf("Run = %+v, want an error", got)
			}
		})
	}
}

func TestRun_TamesAGuestsError(t *testing.T) {
	t.Parallel()
	claimed := &wire.Error{Code: wire.CodePermissionDenied, Message: "\x1b[2J\xff" + strings.Repeat("x", 20000)}
	got, err := run(t, exit(stream.Exit{Status: wire.StatusRefused, Error: claimed, Unstarted: true, File: &wire.Content{}}))
	if err != nil {
		t.Fatal(err)
	}
	text := got.Error.Message
	if got.Error.Code != wire.CodeInternal || got.Unstarted || got.File != nil || len(text) > 4000 || !utf8.ValidString(text) || strings.Contains(text, "\x1b") {
		t.Errorf("Run = %+v with %.80q, want a short, printable internal error and nothing else", got, got.Error)
	}
}

func TestRun_LetsGoOfAGuestThatStopsMidFrame(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	c, err := attach(t, welcome, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 12))
		_, _ = conn.Write([]byte{0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 100}) // announces 100 bytes for stream 1
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Run(ctx, client.Job{}); !errors.Is(err, context.Canceled) {
		t.Errorf("Run error = %v, want %v", err, context.Canceled)
	}
}

func TestProcesses_TakesOnlyABoundedListForAnAnswer(t *testing.T) {
	t.Parallel()
	ask := func(answer stream.Event) ([]string, error) {
		c, err := attach(t, welcome, func(conn net.Conn) {
			session, _ := stream.GuestSession(conn)
			if s, err := session.AcceptStream(); err == nil {
				send("", answer)(s)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		return c.Processes(t.Context())
	}
	if got, err := ask(stream.Event{Kind: stream.EventForgotten}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an older guest: Processes = %q, %v, want %v", got, err, errors.ErrUnsupported)
	}
	got, err := ask(stream.Event{Kind: stream.EventProcesses, Names: slices.Repeat([]string{"\x1b" + strings.Repeat("x", 100)}, 100)})
	if want := slices.Repeat([]string{" " + strings.Repeat("x", 31)}, stream.MaxProcessNames); err != nil || !slices.Equal(got, want) {
		t.Errorf("Processes = %q, %v, want %q", got, err, want)
	}
}

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxValueInput leaves room for white space around the longest value.
const maxValueInput = 2 * wire.MaxCredentialBytes

type credentialCommand struct {
	Set credentialSetCommand `cmd:"" help:"Give a session a credential for its broker to send. The value comes on stdin." example:"credential set git --session alice --for 1h"`
	Rm  credentialRmCommand  `cmd:"" help:"End a session's credential." example:"credential rm git --session alice"`
}

type credentialSetCommand struct {
	Name string       `arg:"" help:"One of the profile's credentials that has 'from: session'."`
	For  api.Duration `placeholder:"1h" help:"How long it lasts, up to 24h."`
	requestFlags
}

func (c *credentialSetCommand) Run(a *app) error {
	value, err := readValue()
	if err != nil {
		return fmt.Errorf("read the value from stdin: %w", err)
	}
	if len(value) > maxValueInput {
		return wire.Errorf(wire.CodeTooLarge, "stdin is over the limit for a credential's value, which is %d bytes", wire.MaxCredentialBytes)
	}
	return a.do(client.SetCredential(c.Name, string(value), time.Duration(c.For)), c.options())
}

// withoutValue replaces the parser's refusal of a credential's further argument, which quotes what may be the value.
func withoutValue(args []string, refusal error) error {
	if len(args) > 0 && args[0] == "credential" && strings.HasPrefix(refusal.Error(), "unexpected argument") {
		return errors.New("credential takes only set or rm, and a name. The value comes on stdin, since other programs can read an argument; nothing was changed")
	}
	return refusal
}

// readValue reads all of stdin, or from a terminal one line that is not shown.
func readValue() ([]byte, error) {
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return io.ReadAll(io.LimitReader(decodeText(os.Stdin), maxValueInput+1))
	}
	before, err := term.MakeRaw(stdin) // a terminal's own line editing would cut a long value short
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(stdin, before) }()
	signals := catchStopSignals()
	defer signal.Stop(signals)
	fmt.Fprint(os.Stderr, "The value, which is not shown: ")
	defer fmt.Fprint(os.Stderr, "\r\n")
	typed := make(chan []byte, 1)
	go func() { typed <- readTyped(os.Stdin) }() // cannot be waited for: it may be blocked on the terminal
	select {
	case value := <-typed:
		if value != nil {
			return value, nil
		}
	case <-signals:
	}
	return nil, errors.New("it was interrupted")
}

// readTyped reads a line from a raw terminal. It returns nil after Ctrl-C, or if the terminal has gone.
func readTyped(terminal io.Reader) []byte {
	const interrupt, end, backspace, erase = 0x03, 0x04, 0x08, 0x7f
	line, key := []byte{}, make([]byte, 1)
	for {
		if _, err := io.ReadFull(terminal, key); err != nil || key[0] == interrupt {
			return nil
		}
		switch {
		case key[0] == '\r', key[0] == '\n', key[0] == end:
			return line
		case len(line) > maxValueInput: // the rest is still read, or the shell would get it
		case key[0] == backspace, key[0] == erase:
			line = line[:max(0, len(line)-1)]
		default:
			line = append(line, key[0])
		}
	}
}

type credentialRmCommand struct {
	Name string `arg:""`
	requestFlags
}

func (c *credentialRmCommand) Run(a *app) error {
	return a.do(client.RemoveCredential(c.Name), c.options())
}

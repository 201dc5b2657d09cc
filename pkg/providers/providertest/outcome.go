package providertest

import (
	"fmt"
	"strings"
	"testing"
)

// An Outcome is how a program ended. Its Want methods end the test if they are not met.
type Outcome struct {
	// Status is 128+N after signal N.
	Status         int
	Stdout, Stderr string

	t       testing.TB
	command string
}

// String describes the outcome, for a test's failure.
func (o Outcome) String() string {
	return fmt.Sprintf("%.300s\nstatus: %d\nstdout: %.1000q\nstderr: %.1000q", o.command, o.Status, o.Stdout, o.Stderr)
}

func (o Outcome) require(met bool, format string, args ...any) Outcome {
	o.t.Helper()
	if !met {
		o.t.Fatalf("%v\nwant %s", o, fmt.Sprintf(format, args...))
	}
	return o
}

// WantStatus requires an exit status.
func (o Outcome) WantStatus(status int) Outcome {
	o.t.Helper()
	return o.require(o.Status == status, "status %d", status)
}

// Want requires an exit status, and exactly this stdout.
func (o Outcome) Want(status int, stdout string) Outcome {
	o.t.Helper()
	return o.require(o.Status == status && o.Stdout == stdout, "status %d and stdout %.1000q", status, stdout)
}

// WantInStdout requires each text somewhere in stdout.
func (o Outcome) WantInStdout(texts ...string) Outcome {
	o.t.Helper()
	for _, text := range texts {
		o.require(strings.Contains(o.Stdout, text), "%q in stdout", text)
	}
	return o
}

// WantInStderr requires each text somewhere in stderr.
func (o Outcome) WantInStderr(texts ...string) Outcome {
	o.t.Helper()
	for _, text := range texts {
		o.require(strings.Contains(o.Stderr, text), "%q in stderr", text)
	}
	return o
}

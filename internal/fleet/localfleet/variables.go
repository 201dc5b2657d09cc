package localfleet

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// variablesPipe carries new values to the fleet. It is a named pipe, so that no secret is written to disk.
	variablesPipe    = "variables"
	variablesTimeout = 5 * time.Second
)

// Variables holds a digest of the fleet's value of each variable that its configuration takes a secret from.
type Variables map[string]string

// VariablesOf reads this process's environment.
func VariablesOf(names []string) Variables {
	v := Variables{}
	for _, name := range names {
		v[name] = digestOfPair(name + "=" + os.Getenv(name))
	}
	return v
}

func digestOfPair(pair string) string {
	sum := sha256.Sum256([]byte(pair))
	return hex.EncodeToString(sum[:])
}

// changed returns NAME=VALUE for each that has another value in an environment, where the last pair of a name counts.
// A program that has no value leaves the fleet's alone.
func (v Variables) changed(environment []string) (pairs []string) {
	for name, digest := range v {
		for _, pair := range slices.Backward(environment) {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				if value != "" && digestOfPair(pair) != digest {
					pairs = append(pairs, pair)
				}
				break
			}
		}
	}
	return pairs
}

// offerVariables holds pairs out for TakeVariables, until withdraw is called. Each ends with a NUL byte.
func (f Fleet) offerVariables(pairs []string) (withdraw func(), err error) {
	path := f.Path(variablesPipe)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	pipe, err := os.OpenFile(path, os.O_RDWR, 0) // which does not wait for a reader
	if err != nil {
		return nil, err
	}
	go func() { _, _ = pipe.WriteString(strings.Join(pairs, "\x00") + "\x00") }() // the fleet reports what does not arrive
	return func() {
		pipe.Close()
		_ = os.Remove(path) // the next offer tries again
	}, nil
}

// TakeVariables puts the values that come with a request to reload into this process's environment.
func (f Fleet) TakeVariables(r ReloadRequest) error {
	if r.Variables == 0 {
		return nil
	}
	fd, err := syscall.Open(f.Path(variablesPipe), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the pipe for new variables: %w", err)
	}
	pipe := os.NewFile(uintptr(fd), variablesPipe)
	defer pipe.Close()
	if err := pipe.SetReadDeadline(time.Now().Add(variablesTimeout)); err != nil {
		return err
	}
	pairs := bufio.NewReader(pipe)
	for range r.Variables {
		pair, err := pairs.ReadString(0)
		if err != nil {
			return fmt.Errorf("read new variables: %w", err)
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(pair, "\x00"), "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

package volume

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An exchange is one worker's capture or fill.
type exchange struct {
	Volume
	frames *stream.Framer
	// kept are the volume's indexes, and next is that of what has been packed since.
	kept []index
	next index
}

// Serve carries out a worker's steps until conn ends or one fails. It waits for any other call on the volume, in any process.
func (v Volume) Serve(conn io.ReadWriter) error {
	e := &exchange{Volume: v, frames: stream.NewFramer(conn, stream.MaxRequestBytes)}
	lock, err := v.lock()
	if err != nil {
		return e.answer(err)
	}
	defer lock.Close()
	held, err := e.begin()
	if err != nil {
		return e.answer(err)
	}
	defer func() { _ = archive.RemovePath(v.state(staged)) }() // or else the next exchange does
	if err := cmp.Or(e.answer(nil), e.frames.Send(held, nil)); err != nil {
		return err
	}
	for {
		var task stream.VolumeTask
		if _, err := e.frames.Receive(&task); err != nil {
			return err
		}
		failure := e.do(task)
		if failure != nil { // so that the space is free by the time that the worker hears of it
			_ = archive.RemovePath(v.state(staged))
		}
		if err := e.answer(failure); err != nil {
			return err
		}
	}
}

func (v Volume) lock() (*os.File, error) {
	if err := os.MkdirAll(v.state(""), 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(v.state(""))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// begin finishes or clears what a kill has left, and describes the volume.
func (e *exchange) begin() (held stream.Held, err error) {
	if err := errors.Join(e.finishReplacing(), archive.RemovePath(e.state(staged))); err != nil {
		return held, err
	}
	if _, err := load(e.state(indexFile), &e.kept); err != nil {
		e.kept = nil // an index only saves work
	}
	for _, one := range e.kept {
		held.Trees = append(held.Trees, one.Tree)
	}
	if len(wire.Marshal(held)) > stream.MaxReplyBytes/2 {
		held.Trees = nil
	}
	held.Filled, err = load(e.state(serialFile), &held.Serial)
	return held, err
}

// answer ends a step, and returns its failure if it has one.
func (e *exchange) answer(failure error) error {
	told := failure
	switch {
	case errors.Is(failure, changes.ErrTooLarge):
		told = wire.Errorf(wire.CodeTooLarge, "%v", failure)
	case errors.Is(failure, changes.ErrInvalid):
		told = wire.Errorf(wire.CodeInvalidRequest, "%v", failure)
	case errors.Is(failure, syscall.ENOSPC), errors.Is(failure, syscall.EDQUOT):
		told = wire.Errorf(wire.CodeQuotaExceeded, "the sandbox's volume is full: %v", failure)
	}
	return cmp.Or(failure, e.frames.Send(stream.EndOf(told), nil))
}

func (e *exchange) do(task stream.VolumeTask) error {
	if task.Root && e.Lower == "" {
		return errors.New("the sandbox's root is not writable")
	}
	var since index
	if task.Since > 0 && task.Since <= len(e.kept) {
		since = e.kept[task.Since-1]
	}
	switch task.Step {
	case stream.StepPack:
		return e.pack(task.Root, since)
	case stream.StepKeep:
		e.next.Tree = task.Tree
		_ = save(e.state(indexFile), []index{e.next, since}) // on a full disk the last one stays, and is still right for its own tree
		return nil
	case stream.StepStage:
		layer := &stream.PartReader{Frames: e.frames}
		err := e.stage(task.Root, bufio.NewReader(layer))
		_, rest := io.Copy(io.Discard, layer) // the worker reads no answer before it has sent all, and its verdict comes last
		return cmp.Or(rest, err)
	case stream.StepReplace:
		return e.replace(task.Tree, task.Serial)
	}
	return fmt.Errorf("there is no step %d", task.Step)
}

func (e *exchange) pack(root bool, since index) error {
	tree, last, next := e.folders(e.Path), since.Volume, &e.next.Volume
	if root {
		tree, last, next = e.upper(), since.Root, &e.next.Root
	}
	out := stream.PartWriter{Frames: e.frames}
	packed, err := changes.Pack(context.Background(), out, tree, last)
	if errors.Is(err, changes.ErrNeedsMerged) {
		err = withOverlay([]string{e.Lower, tree.Folders[0].Path}, func(merged string) (err error) {
			tree.Folders[0].Merged = merged
			packed, err = changes.Pack(context.Background(), out, tree, last)
			return err
		})
	}
	if errors.Is(err, changes.ErrIndex) {
		return errors.Join(fmt.Errorf("%w; try again", err), os.Remove(e.state(indexFile)))
	}
	*next = packed.Index
	return err
}

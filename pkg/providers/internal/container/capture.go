package container

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/scrub"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxLayers is the depth at which a stack is packed whole again.
const maxLayers = 16

// LayerLimit bounds a layer's plain tar, for a volume of diskMB, or of no stated size. It leaves room for headers and holes.
func LayerLimit(diskMB int64) int64 {
	const unstatedMB, slackMB = 128 << 10, 1 << 10
	if diskMB <= 0 {
		diskMB = unstatedMB
	}
	return (2*min(diskMB, 1<<40) + slackMB) << 20
}

// WithGuest calls do with the connection of a sandbox. If that is not open it is opened for the call, and then left as it was found.
func WithGuest(ctx context.Context, p providers.Provider, ref providers.Ref, found providers.Listing, do func(*client.Client) error) (err error) {
	if guest := sandbox.GuestOf(string(found.Handle)); guest != nil && found.Running {
		return do(guest)
	}
	ref.Existing = false
	s, err := p.Open(ctx, ref)
	if err != nil {
		return err
	}
	defer func() {
		_ = s.Close()
		if !found.Running {
			err = errors.Join(err, p.Stop(context.WithoutCancel(ctx), found.Handle))
		}
	}()
	guest := sandbox.GuestOf(string(found.Handle))
	if guest == nil {
		return providers.ErrGone
	}
	return do(guest)
}

// A Capture is one snapshot of a sandbox.
type Capture struct {
	Guest  *client.Client
	Volume *client.Volume
	Store  providers.LayerWriter
	// Owns reports whether the sandbox is known to have a right to the layers that its volume names.
	Owns func(wire.Tree) bool
	// Root takes the changes to a writable root too.
	Root bool
	// Limit is a LayerLimit.
	Limit int64
}

// Run stores the sandbox's files, and keeps their index for the next time.
func (c Capture) Run(ctx context.Context) (tree, builtOn wire.Tree, err error) {
	since, err := c.choose(ctx)
	if err != nil {
		return tree, builtOn, err
	}
	if since > 0 {
		builtOn = c.Volume.Held.Trees[since-1]
	}
	err = c.Guest.WhilePaused(ctx, func() (err error) {
		if tree.Volume, err = c.add(ctx, false, builtOn.Volume, since); err == nil && c.Root {
			tree.Root, err = c.add(ctx, true, builtOn.Root, since)
		}
		return err
	})
	if err != nil {
		return wire.Tree{}, builtOn, err
	}
	return tree, builtOn, c.Volume.Keep(tree, since)
}

// choose returns the first of the volume's trees that is still stored, counted from 1, or zero.
func (c Capture) choose(ctx context.Context) (int, error) {
	const most = 2
	trees := c.Volume.Held.Trees
	for i, tree := range trees[:min(len(trees), most)] {
		layers := slices.Concat(tree.Volume, tree.Root)
		if len(layers) == 0 || !c.Owns(tree) {
			continue
		}
		if kept, err := c.Store.Reuse(ctx, layers); kept || err != nil {
			return i + 1, err
		}
	}
	return 0, nil
}

// add puts what has changed on top of a stack.
func (c Capture) add(ctx context.Context, root bool, stack []wire.Layer, since int) ([]wire.Layer, error) {
	if len(stack) == 0 || len(stack) >= maxLayers {
		stack, since = nil, 0
	}
	packed, err := c.Volume.Pack(root, since, c.Limit)
	if err != nil {
		return nil, err
	}
	const emptyTarBytes = 1024
	tar := bufio.NewReader(packed)
	if start, err := tar.Peek(emptyTarBytes + 1); errors.Is(err, io.EOF) && len(bytes.Trim(start, "\x00")) == 0 {
		return stack, nil
	}
	content := io.NopCloser(tar)
	if root {
		content = scrub.WithoutWorkersRoots(tar)
	}
	defer content.Close()
	layer, err := c.Store.Add(ctx, content)
	if err == nil { // the guest's verdict follows the tar's own end
		_, err = io.Copy(io.Discard, tar)
	}
	return append(slices.Clip(stack), layer), err
}

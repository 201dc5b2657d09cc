package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	"golang.org/x/sync/singleflight"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A writable root is an overlay, of which no part is in the container:
//   - The changes are in the sandbox's volume.
//   - Beneath them is a copy of the image with shifted owners, in a volume that a node's sandboxes share read-only.
//   - A pin says which image that is. It is an empty volume, since labels cannot be added to the sandbox's own.
//
// A copy and a pin have no scope label, or an older worker would remove them with the container.
const (
	// labelRootImage holds the id of a copy's or a pin's image, and labelRootJobs, on a pin alone, what that says of its jobs.
	labelRootImage = "sandyard.dev/root-image"
	labelRootJobs  = "sandyard.dev/root-jobs"
	pinSuffix      = "-root"
)

// maxJobsBytes bounds an image's variables, user and working directory, which travel in one argument.
const maxJobsBytes = 64 << 10

// A rootStore keeps the copies and the pins.
type rootStore struct {
	engine *daemon
	images *imageSource
	owner  string
}

// pinMount makes the pin together with the container, and keeps `docker volume prune` off it.
func pinMount(b box, from root) mount.Mount {
	jobs, _ := json.Marshal(from.jobs) // it holds only strings
	labels := map[string]string{container.LabelOwner: b.owner, labelRootImage: from.ID, labelRootJobs: string(jobs), container.KeyImage: from.pinned}
	return mount.Mount{
		Type: mount.TypeVolume, Source: b.name + pinSuffix, Target: "/pin", ReadOnly: true, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: labels},
	}
}

// pinned returns the image beneath a sandbox's changes, or nil if its root has never been writable.
func (s *rootStore) pinned(ctx context.Context, b box) (*root, error) {
	pin, err := s.engine.VolumeInspect(ctx, b.name+pinSuffix)
	if err != nil {
		return nil, unlessGone(err)
	}
	from := &root{pinned: pin.Labels[container.KeyImage], jobs: &guest.Image{}}
	from.ID = pin.Labels[labelRootImage]
	if !b.owns(pin.Labels) || json.Unmarshal([]byte(pin.Labels[labelRootJobs]), from.jobs) != nil {
		return nil, fmt.Errorf("the volume %s is someone else's", pin.Name)
	}
	return from, nil
}

// choose returns a sandbox's image. Once it has had one that stays, whatever the profile names, since its changes fit no other.
func (s *rootStore) choose(ctx context.Context, b box, ref providers.Ref) (root, error) {
	_, err := s.engine.VolumeInspect(ctx, b.name)
	if errdefs.IsNotFound(err) { // someone else has removed it, and left the pin
		err = s.release(ctx, b)
	}
	if err != nil {
		return root{}, err
	}
	had, err := s.pinned(ctx, b)
	if err != nil {
		return root{}, err
	}
	if had != nil && (ref.Image == "" || ref.Image == had.pinned) {
		return *had, nil
	}
	from, err := s.images.ensureRoot(ctx, b, ref)
	if err != nil {
		return root{}, err
	}
	if had != nil && had.ID != from.ID {
		return root{}, wire.Errorf(wire.CodeInvalidRequest, "the session's root was made from another image than %s; use another session, or destroy this one", ref.Image)
	}
	from.jobs = &guest.Image{User: "root"}
	if c := from.Config; c != nil {
		from.jobs = &guest.Image{Env: c.Env, Dir: c.WorkingDir, User: cmp.Or(c.User, "root")}
	}
	if len(wire.Marshal(from.jobs.Env)) > stream.MaxImageEnvBytes || len(wire.Marshal(from.jobs)) > maxJobsBytes {
		return root{}, wire.Errorf(wire.CodeTooLarge, "the image's variables may take %d bytes, and %d with its user and working directory", stream.MaxImageEnvBytes, maxJobsBytes)
	}
	return from, nil
}

// copying is shared by all profiles, as their copies are.
var copying singleflight.Group

// ensureCopy waits until the engine has a whole copy of an image. The work goes on for others if ctx ends.
func (s *rootStore) ensureCopy(ctx context.Context, from root, progress func(string)) error {
	done := copying.DoChan(s.engine.DaemonHost()+" "+copyName(s.owner, from.ID), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pullTimeout)
		defer cancel()
		c := imageCopy{s.engine, s.owner, from.ID}
		err := c.ensure(ctx)
		if errors.Is(err, errImageGone) && from.pinned != "" {
			if _, err = s.images.fetch(ctx, from.pinned, nil); err == nil {
				err = c.ensure(ctx)
			}
		}
		return nil, err
	})
	for slow := time.After(2 * time.Second); ; {
		select {
		case result := <-done:
			if result.Err != nil {
				return fmt.Errorf("copy the image for a writable root: %w", result.Err)
			}
			return nil
		case <-slow:
			if progress != nil {
				progress("copying the image for a writable root, which is done once")
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// release removes the pin of a sandbox whose volume has gone, if it has one.
func (s *rootStore) release(ctx context.Context, b box) error {
	if had, err := s.pinned(ctx, b); had == nil {
		return err
	}
	if err := unlessGone(s.engine.VolumeRemove(ctx, b.name+pinSuffix, false)); err != nil {
		return fmt.Errorf("remove the pin of the sandbox's image: %w", err)
	}
	if err := s.prune(ctx); err != nil {
		s.images.settings.Log.Warn().Err(err).Msg("could not remove the copies of images that the engine no longer has")
	}
	return nil
}

// prune removes the copies that no sandbox needs, if their image has been removed or a crash cut them short.
// It also removes the pins that outlived their sandbox.
func (s *rootStore) prune(ctx context.Context) error {
	cutShort, err := removeStaleCopiers(ctx, s.engine, s.owner)
	if err != nil {
		return err
	}
	list, err := s.engine.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", container.LabelOwner+"="+s.owner))})
	if err != nil {
		return err
	}
	exists, needed := map[string]bool{}, map[string]bool{}
	for _, v := range list.Volumes {
		exists[v.Name] = true
	}
	for _, v := range list.Volumes {
		if sandbox, isPin := strings.CutSuffix(v.Name, pinSuffix); isPin && exists[sandbox] {
			needed[v.Name], needed[copyName(s.owner, v.Labels[labelRootImage])] = true, true
		}
	}
	for _, v := range list.Volumes {
		id := v.Labels[labelRootImage]
		if id == "" || needed[v.Name] {
			continue
		}
		if v.Name == copyName(s.owner, id) && !slices.Contains(cutShort, id) {
			if _, err := s.engine.ImageInspect(ctx, id); !errdefs.IsNotFound(err) {
				continue
			}
		}
		if failure := s.engine.VolumeRemove(ctx, v.Name, false); !errdefs.IsConflict(failure) { // a conflict: it has come into use
			err = errors.Join(err, unlessGone(failure))
		}
	}
	return err
}

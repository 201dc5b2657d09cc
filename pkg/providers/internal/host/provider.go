// Package host is the providers.Provider of the back ends whose guests are
// processes on the worker's own machine. It keeps their volumes, finds them again
// after a restart, and leaves how they are started and confined to a Backend.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// attachTimeout is for a guest that is running, and startTimeout for one
	// that is starting, perhaps along with hundreds of others.
	attachTimeout = 4 * time.Second
	startTimeout  = 30 * time.Second
	// exitTimeout is for a guest that has hung up to finish exiting.
	exitTimeout = time.Second
	stopTimeout = 20 * time.Second
)

// A Backend is what one kind of sandbox does differently from another.
type Backend interface {
	// Site describes the sandbox from inside.
	Site(Place) program.Site
	// Prepare completes the Launch of a guest.
	Prepare(Place, *Launch) error
	// Observer returns the sandbox.Options.Observe of a running guest, or nil.
	Observer(Place) func(seq uint64) []wire.Notice
	// Exposed returns the paths inside a running sandbox that show something of Settings.Hidden.
	Exposed(guest process.Identity) []string
	// Kill ends a guest, whether it runs or not, and all its processes.
	Kill(ctx context.Context, guest process.Identity, family process.Family) error
	// Release undoes Prepare, whichever worker and profile called that, and
	// however far it got. No process of the sandbox is left.
	Release(context.Context, Place) error
}

// A Provider has the optional interfaces that all of these back ends share.
type Provider interface {
	providers.Provider
	providers.Comparer
}

type provider struct {
	backend      Backend
	images       ImageBackend // nil if the backend is none
	bases        BaseBackend  // likewise
	capabilities wire.Capabilities
	dir          string
	fingerprints fingerprints
	javaEnv      []string
}

// New returns a Provider. A guest is replaced when its settings have changed.
func New(settings providers.Settings, capabilities wire.Capabilities, backend Backend) Provider {
	images, _ := backend.(ImageBackend)
	bases, _ := backend.(BaseBackend)
	return &provider{backend: backend, images: images, bases: bases, capabilities: capabilities, dir: settings.StateDir, fingerprints: fingerprintsOf(settings, capabilities), javaEnv: javaEnv(settings)}
}

func (p *provider) Capabilities() wire.Capabilities { return p.capabilities }

func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	if ref.Handle == "" {
		// Named after its scope, a sandbox is found again even if the worker died making it.
		ref.Handle = providers.Handle(ref.Scope.String())
	}
	place, err := PlaceOf(p.dir, ref.Handle)
	if err != nil {
		return nil, err
	}
	replace, err := p.isReplaced(place, ref)
	if err == nil && !replace {
		err = place.checkImage(ref)
	}
	if err != nil {
		return nil, err
	}
	record, err := place.readRecord()
	if err != nil {
		return nil, err
	}
	if record == nil || !record.Guest.Running() {
		if ref.Existing {
			return nil, providers.ErrGone
		}
		return p.start(ctx, place, ref)
	}

	_ = place.keepCopy(*record) // the last release made none; a full disk must not keep the sandbox shut

	// Even a guest that is to be replaced is asked first, as it knows the newest generation.
	s, err := p.attach(ctx, place, ref, record.Root, attachTimeout, false)
	usable := !replace && p.isCurrent(place, record) && place.intact() && place.runsItsImage(record.Root, ref)
	switch {
	case ctx.Err() != nil && err != nil, errors.Is(err, providers.ErrSuperseded):
		return nil, err
	case err == nil && (usable || ref.Existing):
		return s, nil
	case err == nil:
		_ = s.Close()
	case errors.Is(err, providers.ErrUnresponsive) && (usable || ref.Existing):
		return nil, err
	case ref.Existing && errors.Is(err, fs.ErrNotExist): // with its socket deleted, no worker can ever reach it
		return nil, cmp.Or(p.stop(ctx, place), providers.ErrGone)
	case ref.Existing && hasExited(ctx, record.Guest):
		return nil, providers.ErrGone
	case ref.Existing:
		return nil, fmt.Errorf("%w: %w", providers.ErrUnresponsive, err)
	}
	return p.start(ctx, place, ref)
}

func hasExited(ctx context.Context, guest process.Identity) bool {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	return guest.Wait(ctx) == nil
}

func (p *provider) attach(ctx context.Context, place Place, ref providers.Ref, root *Root, timeout time.Duration, created bool) (providers.Sandbox, error) {
	conn, err := dial(place.Run)
	if err != nil {
		return nil, fmt.Errorf("connect to the guest: %w", err)
	}
	options := sandbox.Options{
		Handle: ref.Handle, Name: place.Run, Created: created, Generation: ref.Generation, Timeout: timeout,
		Site: p.backend.Site(place), Egress: ref.Egress, Observe: p.backend.Observer(place), Volume: place.volume(),
		DeniesNamespaces: p.capabilities.Isolation == wire.IsolationNamespaces,
	}
	if root != nil && p.images != nil {
		options.Site, options.Image = p.images.ImageSite(root.Writable), root.Image.shown()
	}
	if !ref.Existing || place.intact() {
		options.Intact = place.intact
	}
	return sandbox.Attach(ctx, conn, options)
}

// start replaces whatever compute the sandbox has.
func (p *provider) start(ctx context.Context, place Place, ref providers.Ref) (providers.Sandbox, error) {
	if err := p.stop(ctx, place); err != nil {
		return nil, err
	}
	var (
		s       providers.Sandbox
		started record
		created = !exists(place.Workspace())
	)
	place, err := p.makeVolume(ctx, place, ref)
	if err == nil {
		started, err = p.launch(ctx, place, ref)
	}
	if err == nil {
		s, err = p.attach(ctx, place, ref, started.Root, started.Root.startTimeout(), created)
	}
	if err == nil {
		if err = place.keepImage(started.Root); err != nil {
			_ = s.Close()
		}
	}
	if err == nil {
		p.noteUncovered(place, started)
		return s, nil
	}
	if complaint := place.complaint(); complaint != "" {
		err = errors.New(complaint)
	}
	err = errors.Join(err, p.stop(context.WithoutCancel(ctx), place))
	if created {
		// So that the Open that succeeds is the one to report a new volume.
		err = errors.Join(err, p.removeVolume(context.WithoutCancel(ctx), place))
	}
	return nil, fmt.Errorf("start the sandbox: %w", err)
}

func (p *provider) Stop(ctx context.Context, handle providers.Handle) error {
	place, err := PlaceOf(p.dir, handle)
	if err != nil {
		return nil // nothing runs under a name that is not one of ours
	}
	return p.stop(ctx, place)
}

func (p *provider) stop(ctx context.Context, place Place) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	record, err := place.readRecord()
	if record != nil {
		err = p.backend.Kill(ctx, record.Guest, record.Family)
	}
	if err == nil {
		err = p.backend.Release(ctx, place)
	}
	if err == nil {
		err = os.RemoveAll(place.Run)
	}
	if err != nil {
		return fmt.Errorf("stop the sandbox: %w", err)
	}
	return nil
}

func (p *provider) Destroy(ctx context.Context, handle providers.Handle) error {
	place, err := PlaceOf(p.dir, handle)
	if err != nil {
		return nil // nothing exists under a name that is not one of ours
	}
	if err := p.stop(ctx, place); err != nil {
		return err
	}
	if err := p.removeVolume(ctx, place); err != nil {
		return fmt.Errorf("remove the volume: %w", err)
	}
	return nil
}

func (p *provider) List(context.Context) ([]providers.Listing, error) {
	places, err := allPlaces(p.dir)
	if err != nil {
		return nil, err
	}
	listings := make([]providers.Listing, len(places))
	for i, place := range places {
		record, err := place.readRecord()
		unknown := errors.Is(err, errUnknownGuest)
		if err != nil && !unknown {
			return nil, err
		}
		listings[i] = providers.Listing{Handle: providers.Handle(place.Scope.String()), Scope: place.Scope, Running: unknown || record != nil && record.Guest.Running()}
	}
	return listings, nil
}

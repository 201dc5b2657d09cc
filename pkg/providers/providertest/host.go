package providertest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// HostBackend describes the local or the subprocess provider, or a type of your own that wraps one of them.
func HostBackend(bin, providerType string) Backend {
	h := hostType(providerType)
	return Backend{
		Bin: bin, Type: providerType, Freeze: h.freeze, RemoveCompute: h.removeCompute, RemoveVolume: h.removeVolume,
		Computes: h.computes, Volumes: h.volumes, Bystander: hostBystander, KeepsTemp: true,
	}
}

// A hostType is a provider whose guests are processes of this machine.
type hostType string

func (h hostType) dir(f *Fleet) string { return filepath.Join(f.local().Path("node"), string(h)) }

// places returns those that have an entry in one folder of the provider's state.
func (h hostType) places(f *Fleet, folder string) []host.Place {
	entries, _ := os.ReadDir(filepath.Join(h.dir(f), folder)) // the first sandbox makes it
	var places []host.Place
	for _, entry := range entries {
		if place, err := host.PlaceOf(h.dir(f), providers.Handle(entry.Name())); err == nil {
			places = append(places, place)
		}
	}
	return places
}

func (h hostType) place(t *testing.T, s *Session) host.Place {
	place, err := host.PlaceOf(h.dir(s.Fleet), providers.Handle(s.Scope().String()))
	must(t, err)
	return place
}

func (h hostType) signal(t *testing.T, s *Session, signal syscall.Signal) process.Identity {
	guest := h.place(t, s).Guest()
	if guest.Pid == 0 {
		t.Fatal("the session has no running guest")
	}
	must(t, syscall.Kill(guest.Pid, signal))
	return guest
}

func (h hostType) freeze(t *testing.T, s *Session) { h.signal(t, s, syscall.SIGSTOP) }

func (h hostType) removeCompute(t *testing.T, s *Session) {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	must(t, h.signal(t, s, syscall.SIGKILL).Wait(ctx))
}

func (h hostType) removeVolume(t *testing.T, s *Session) { must(t, removeTree(h.place(t, s).Volume)) }

func (h hostType) computes(_ *testing.T, f *Fleet) (scopes []wire.Digest) {
	for _, place := range h.places(f, "guests") {
		if place.Guest().Pid != 0 {
			scopes = append(scopes, place.Scope)
		}
	}
	return scopes
}

func (h hostType) volumes(_ *testing.T, f *Fleet) (scopes []wire.Digest) {
	for _, place := range h.places(f, "volumes") {
		scopes = append(scopes, place.Scope)
	}
	return scopes
}

// hostBystander is a process of the worker's user, in the fleet's state directory.
func hostBystander(t *testing.T, f *Fleet) func() {
	cmd := exec.Command("sleep", "3600")
	cmd.Dir = f.Home
	bystander := Start(t, cmd)
	return func() {
		select {
		case <-bystander.ended:
			t.Errorf("the bystander has ended: %v", bystander.Wait())
		default:
		}
	}
}

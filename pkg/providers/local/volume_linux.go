package local

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// An openVolume is ready to be shown to a guest that is starting.
type openVolume struct {
	origin origin
	// trees are detached mounts of a layered volume's folders, by name. A plain volume has none.
	trees  map[string]*os.File
	passed map[string]bool
}

// secondTemp leads to a layered volume's /tmp again, since a detached mount can be attached only once.
const secondTemp = "./tmp"

func (s storage) openVolume(place host.Place) (*openVolume, error) {
	origin, err := readOrigin(place)
	v := &openVolume{origin: origin, trees: map[string]*os.File{}, passed: map[string]bool{}}
	if err != nil || !isLayered(place) {
		return v, err
	}
	names := append([]string{secondTemp}, volumeFolders...)
	fds, err := overlay.MountParts(s.ids().Overlay(origin.Lowers, place.Files(), filepath.Join(place.Volume, layeredWork)), names...)
	if err != nil {
		return nil, fmt.Errorf("lay the volume over its snapshot: %w", err)
	}
	for i, fd := range fds {
		v.trees[names[i]] = os.NewFile(uintptr(fd), names[i])
	}
	return v, nil
}

// shown returns a path at which the worker finds in one of the volume's folders what jobs do.
func (v *openVolume) shown(folder string) string {
	if tree := v.trees[filepath.Base(folder)]; tree != nil {
		return fmt.Sprintf("/proc/self/fd/%d", tree.Fd())
	}
	return folder
}

// pass returns the confine.Mount.Tree of one of the volume's folders, or zero if the volume is plain.
func (v *openVolume) pass(launch *host.Launch, folder, target string) int {
	name := filepath.Base(folder)
	if target == varTemp {
		name = secondTemp
	}
	if v.trees[name] == nil {
		return 0
	}
	v.passed[name] = true
	return launch.Pass(v.trees[name])
}

// close closes what no Launch has taken.
func (v *openVolume) close() {
	for name, tree := range v.trees {
		if !v.passed[name] {
			tree.Close()
		}
	}
}

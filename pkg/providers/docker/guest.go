package docker

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
)

// A guestProgram is a static Linux guest for the engine's architecture.
type guestProgram struct{ path, digest string }

// machines maps what an engine calls its architecture.
var machines = map[string]struct {
	goarch  string
	machine elf.Machine
}{
	"x86_64": {"amd64", elf.EM_X86_64}, "aarch64": {"arm64", elf.EM_AARCH64}, // Docker
	"amd64": {"amd64", elf.EM_X86_64}, "arm64": {"arm64", elf.EM_AARCH64}, // Podman
}

// findGuest takes this machine's guest if it suits the engine, and else guest-linux-ARCH beside it.
func findGuest(own, architecture string) (guestProgram, error) {
	want, known := machines[architecture]
	if !known {
		return guestProgram{}, fmt.Errorf("there is no guest for the engine's architecture, %s", cmp.Or(architecture, "which it does not name"))
	}
	beside := filepath.Join(filepath.Dir(own), "guest-linux-"+want.goarch)
	for _, path := range []string{own, beside} {
		if isStatic(path, want.machine) {
			binary, err := os.ReadFile(path)
			return guestProgram{path: path, digest: confighash.Of(struct{ Binary []byte }{binary})}, err
		}
	}
	return guestProgram{}, fmt.Errorf("the engine needs a static Linux guest; build one with: "+
		"CGO_ENABLED=0 GOOS=linux GOARCH=%s go build -o %s ./cmd/guest", want.goarch, beside)
}

func isStatic(path string, machine elf.Machine) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = program.Close() }()
	return program.Machine == machine && !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

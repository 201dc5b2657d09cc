package server

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

const maxCargoFileBytes = 64 << 10

// configureCargo keeps cargo's file in step with the profile, unless a job or the image has written or changed it.
func (o *Options) configureCargo(e *stream.Egress) {
	if e.CargoFile == "" {
		return
	}
	old, err := o.readFile(e.CargoFile, maxCargoFileBytes)
	_, settings, _ := strings.Cut(string(old), "\n")
	untouched := err == nil && string(old) == withDigest(settings)
	switch {
	case e.CargoSettings != "":
		o.writeFile(e.CargoFile, withDigest(e.CargoSettings), 0o644, untouched && settings != e.CargoSettings)
	case untouched:
		if dir, err := o.openFolder(filepath.Dir(e.CargoFile)); err == nil {
			defer dir.close()
			_ = os.Remove(dir.join(filepath.Base(e.CargoFile))) // the broker refuses a registry that is left over
		}
	}
}

// withDigest adds the first line, by which a later guest tells that nobody has changed the rest.
func withDigest(settings string) string {
	return fmt.Sprintf("# Sandyard keeps this file up to date until you change it. %.4x\n%s", sha256.Sum256([]byte(settings)), settings)
}

package client_test

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// TestMain gives the examples a local fleet of their own.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "sandyard-examples-")
	if err != nil {
		log.Fatal(err)
	}
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", dir, "../../cmd/worker", "../../cmd/guest")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	err = errors.Join(build.Run(), os.Chmod(dir, 0o755), os.Unsetenv("SANDYARD_CONFIG"), os.Unsetenv("SANDYARD_CREDS"))
	for name, value := range map[string]string{
		"PATH": dir + ":" + os.Getenv("PATH"), "SANDYARD_HOME": filepath.Join(dir, "state"), "XDG_CONFIG_HOME": dir,
	} {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil {
		m.Run()
		err = exec.Command("worker", "stop").Run()
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func connect() *client.Client {
	c, err := client.Connect(context.Background(), client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return c
}

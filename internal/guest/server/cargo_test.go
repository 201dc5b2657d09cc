package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

func TestConfigureCargo_FollowsTheProfileUntilAJobChangesTheFile(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), ".cargo/config.toml")
	configure := func(settings string) string {
		new(Options).configureCargo(&stream.Egress{CargoFile: file, CargoSettings: settings})
		text, _ := os.ReadFile(file)
		return string(text)
	}
	for _, settings := range []string{"", "a=1\n", "a=2\n", "", "a=3\n"} {
		if _, got, _ := strings.Cut(configure(settings), "\n"); got != settings {
			t.Fatalf("the file has %q, want %q", got, settings)
		}
	}
	for _, own := range []string{configure("a=3\n") + "[build]\njobs=1\n", "[net]\n", ""} {
		if err := os.WriteFile(file, []byte(own), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, settings := range []string{"a=4\n", ""} {
			if got := configure(settings); got != own {
				t.Errorf("the job's file has %q, want %q", got, own)
			}
		}
	}
}

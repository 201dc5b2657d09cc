package config_test

import (
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

func TestImages_ReachTheProviderAndArePrinted(t *testing.T) {
	t.Parallel()
	c := parse(t, `
images: {auth_file: logins.json, mirrors: {Index.Docker.io: "mirror.example.com:5000/hub"}}
profiles: {default: {policy: {images: ["python:*"], writable_root: true}}}`)
	logins, _ := filepath.Abs(filepath.Join(filepath.Dir(fileName), "logins.json"))
	want := providers.ImageSettings{AuthFile: logins, Mirrors: map[string]string{"docker.io": "mirror.example.com:5000/hub"}, CacheMB: 20480}
	wantSame(t, "the settings", c.Images.Settings(), want)
	wantSame(t, "the secrets", c.SecretFiles(), []string{logins})
	printed := parse(t, string(c.YAML()))
	policy := printed.Profiles["default"].Policy
	wantSame(t, "what is printed", []any{printed.Images.Settings(), policy.Images, policy.WritableRoot}, []any{want, []string{"python:*"}, true})
}

func TestImages_MistakesNameTheirKey(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`images: {cache_mb: 0}`:                                                     "images.cache_mb",
		`images: {mirrors: {docker.io: "https://m.example.com"}}`:                   "with no scheme",
		`profiles: {a: {policy: {images: ["https://example.com/*"]}}}`:              "matches no image",
		"worker: {max_protocol: 8}\nprofiles: {a: {policy: {writable_root: true}}}": "needs protocol 9",
	} {
		_, err := config.Parse(fileName, []byte(text))
		wantError(t, err, want)
	}
}

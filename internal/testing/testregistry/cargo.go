package testregistry

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

// Cargo serves a sparse index of binary crates. Its Index starts with "sparse+".
func (ca *CA) Cargo(t testing.TB, releases ...Release) *Server {
	t.Helper()
	files := site{}
	for _, r := range releases {
		root := r.Name + "-" + r.Version + "/"
		manifest := fmt.Sprintf("[package]\nname = %q\nversion = %q\nedition = \"2021\"\n[dependencies]\n", r.Name, r.Version)
		deps := []object{}
		for name, versions := range r.dependencies() {
			manifest += fmt.Sprintf("%s = %q\n", name, versions)
			deps = append(deps, object{"name": name, "req": versions, "features": []string{}, "optional": false, "default_features": true, "kind": "normal"})
		}
		crate := tree{
			root + "Cargo.toml":  manifest,
			root + "src/lib.rs":  "",
			root + "src/main.rs": fmt.Sprintf("fn main() { println!(%q); }\n", r.banner()),
		}.tarball(t)
		files["/crates/"+r.Name+"/"+r.Version+"/download"] = crate

		entry := object{
			"name": r.Name, "vers": r.Version, "cksum": fmt.Sprintf("%x", sha256.Sum256(crate)),
			"deps": deps, "features": object{}, "yanked": false,
		}
		if !r.Undated {
			entry["pubtime"] = time.Now().Add(-r.Age).UTC().Format(time.RFC3339)
		}
		path := "/index/" + cratePath(strings.ToLower(r.Name))
		files[path] = fmt.Appendf(files[path], "%s\n", encode(entry))
	}
	mux := http.NewServeMux()
	mux.Handle("/", files)
	mux.HandleFunc("/index/config.json", func(w http.ResponseWriter, r *http.Request) {
		send(w, r, "application/json", encode(object{"dl": "https://" + r.Host + "/crates", "api": "https://" + r.Host}))
	})
	server := ca.serve(t, "cargo", "/index/", mux)
	server.Index = "sparse+" + server.Index
	return server
}

// cratePath is where an index keeps a crate's releases.
func cratePath(name string) string {
	switch len(name) {
	case 1, 2:
		return fmt.Sprintf("%d/%s", len(name), name)
	case 3:
		return "3/" + name[:1] + "/" + name
	default:
		return name[:2] + "/" + name[2:4] + "/" + name
	}
}

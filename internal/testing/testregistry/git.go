package testregistry

import (
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// GitReadme is the text of README, the one file in Git's repository.
const GitReadme = "hello from git\n"

// Git serves a repository with one commit at Index, which ends in /repo.git,
// over smart HTTP. It answers 401 to all but the given Basic credentials.
func (ca *CA) Git(t testing.TB, user, password string) *Server {
	t.Helper()
	git, err := exec.LookPath("git")
	check(t, err)
	root, work := t.TempDir(), t.TempDir()
	env := []string{"GIT_CONFIG_NOSYSTEM=1", "HOME=" + root}

	check(t, os.WriteFile(filepath.Join(work, "README"), []byte(GitReadme), 0o644))
	for _, args := range [][]string{
		{"init", "--initial-branch=main"},
		{"add", "README"},
		{"-c", "user.name=Test", "-c", "user.email=test@example.test", "commit", "--message=Add a README"},
		{"clone", "--bare", ".", filepath.Join(root, "repo.git")},
	} {
		cmd := exec.CommandContext(t.Context(), git, args...)
		cmd.Dir, cmd.Env = work, env
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v\n%s", args, err, output)
		}
	}

	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"},
		Env: append(env, "GIT_PROJECT_ROOT="+root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER="+user),
	}
	return ca.serve(t, "git", "/repo.git", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if u, p, ok := r.BasicAuth(); !ok || u != user || p != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "credentials are required", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
}

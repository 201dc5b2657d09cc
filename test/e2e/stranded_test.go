package e2e

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestAChangedProfile_SaysWhereASessionsFilesAre(t *testing.T) {
	t.Parallel()
	const before = "default_profile: old\nprofiles: {old: {}, merged: {}, split: {scope: per_runtime}, brief: {}, steady: {}}"
	const after = "default_profile: new\nprofiles: {new: {}, merged: {scope: per_runtime}, split: {}, brief: {scope: per_call}, steady: {}}"
	f := newFleet(t, before)
	in := func(profile, session string) shell {
		return shell{t, f, []string{"--profile", profile, "--session", session}}
	}
	for _, sh := range []shell{
		in("old", "a"), in("old", "tools"), in("old", "gone"), in("merged", "b"), in("merged", "c"), in("split", "d"), in("brief", "e"), in("steady", "f"),
	} {
		sh.run("touch kept").WantStatus(0)
	}
	status := func(args ...string) providertest.Outcome {
		return providertest.Start(t, f.Command("yardctl", append([]string{"status", "--check"}, args...)...)).Wait()
	}
	status().WantStatus(0)
	wantQuiet := func(sh shell) {
		t.Helper()
		wantEqual(t, "stderr", sh.run("true").WantStatus(0).Stderr, "")
	}

	f.Configure(t, after)
	in("new", "a").run("ls").Want(0, "").WantInStderr("files_elsewhere", `"a"`, `"old"`, "--profile")
	wantQuiet(in("new", "a"))
	wantQuiet(in("new", "unheard of"))
	wantQuiet(in("new", "tools").with("--user", "another"))
	wantQuiet(in("new", "f"))
	for _, session := range []string{"b", "c"} {
		in("merged", session).run("ls").Want(0, "").WantInStderr(`"merged"`, "per_session")
		wantQuiet(in("merged", session))
	}
	in("split", "any").run("ls").Want(0, "").WantInStderr(`"split"`, "per_runtime")
	in("brief", "e").run("ls").Want(0, "").WantInStderr(`"brief"`, "per_session")
	newModel(t, f, "--session", "tools").fails("read_sandbox_file", toolArgs{"path": "kept"}, "not_found", "files_elsewhere", `"old"`)

	status().WantStatus(1).WantInStdout(`3 sessions keep their files under the profile "old"`, `1 session keeps its files under the profile "split"`)
	yardctl(t, f, "sessions", "destroy", "--profile", "old", "--session", "gone")
	wantQuiet(in("new", "gone"))
	wantEqual(t, "the count", parse[struct{ Stranded int }](t, status("--json").Stdout).Stranded, 6)

	f.Configure(t, before)
	for _, sh := range []shell{in("old", "a"), in("merged", "b"), in("split", "d"), in("brief", "e")} {
		sh.run("ls").Want(0, "kept\n")
	}
}

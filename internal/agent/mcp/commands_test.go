package mcp

import "testing"

func TestChangesShell(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]bool{
		"cd": true, "cd src && make": true, "mkdir a;cd a": true, "ls\n  export A=1": true, ". venv/bin/activate": true,
		"source env.sh": true, "if true; then cd a; fi": true,
		"pwd": false, "(cd src && make)": false, "echo cd a": false, "./run": false, "cdk deploy": false, "git add . && git commit": false,
	} {
		if got := changesShell(command); got != want {
			t.Errorf("changesShell(%q) = %v, want %v", command, got, want)
		}
	}
}

package docs

import (
	"strings"
	"testing"
)

func fenced(kind, text string) string { return "```" + kind + "\n" + text + "\n```\n" }

func TestChecks_FindEachKindOfFault(t *testing.T) {
	t.Parallel()
	const notRun = "<!-- not run: a test -->\n"
	for name, c := range map[string]struct{ page, want string }{
		"unknown kind":          {fenced("toml", "a = 1"), `kind "toml"`},
		"no kind":               {fenced("", "a"), `kind ""`},
		"unclosed fence":        {"```sh\ntrue\n", "unclosed"},
		"fence in a list":       {"1. Then:\n   ~~~sh\n   worker halt\n   ~~~\n", "halt"},
		"shell syntax":          {fenced("sh", "if true"), "sh -n"},
		"unknown flag":          {notRun + fenced("sh", "x=$(bin/submit run --detatch -- true)"), "--detatch"},
		"missing flag":          {fenced("sh", "gateway --listen :1 &"), "--api-key-file"},
		"missing argument":      {notRun + fenced("sh", "true && submit put \\\n a"), "<remote>"},
		"bad value":             {fenced("sh", "sudo worker init --preset poetry"), "poetry"},
		"failing command":       {fenced("sh", "submit get absent here"), "exits with 125"},
		"wrong status":          {fenced("sh", "echo  # exits 3"), "want 3"},
		"wrong output":          {fenced("sh", "echo 41  # prints 42"), `want "42"`},
		"make target":           {fenced("sh", "make dinner"), "no target dinner"},
		"make variable":         {fenced("sh", "make install WHERE=x"), "no variable WHERE"},
		"package":               {fenced("sh", "go test ./pkg/absent/..."), "no ./pkg/absent"},
		"synopsis":              {fenced("synopsis", "submit result TASK [--wait | --tail]"), "--tail"},
		"false option":          {fenced("synopsis", "submit promote PATH [--name NAME]"), "--name"},
		"state with no way out": {fenced("mermaid", "stateDiagram-v2\n[*] --> Stuck"), "Stuck"},
		"command in text":       {fenced("text", "$ yardctl stats"), "stats"},
		"indented command":      {"Run:\n\n    yardctl stats\n", "stats"},
		"inline command":        {"Run `yardctl keys remove`.", "no command remove"},
		"inline flag":           {"Run `submit destroy --all`.", "no flag --all"},
		"inline path":           {"See `internal/absent`.", "no internal/absent"},
		"configuration":         {fenced("yaml", "worker: {threads: 1}"), "threads"},
		"provider":              {fenced("yaml", "profiles: {a: {type: podman}}"), "no provider"},
		"provider's key":        {fenced("yaml", "profiles: {a: {type: docker, docker: {imag: x}}}"), "imag"},
		"key of local":          {fenced("yaml", "profiles: {a: {local: {image: x}}}"), "image"},
		"RBAC":                  {fenced("yaml", "rules: [{verb: [get]}]"), `"verb"`},
		"broken JSON":           {fenced("json", `{"a":}`), "invalid character"},
		"unknown JSON":          {fenced("json", `{"a":1}`), "no check knows"},
		"batch":                 {fenced("json", `{"op":"run","cmd":"true"}`), "cmd"},
		"result":                {fenced("json", `{"task":"t"}`), "a real one"},
		"audit record":          {fenced("json", `{"tenant":"a","who":"b"}`), `"who"`},
		"MCP settings":          {fenced("json", `{"mcpServers":{"a":{"command":"submit","args":["serve"]}}}`), "serve"},
		"Go":                    {fenced("go", "c, err := client.Dial(ctx)"), "client.Dial"},
		"JavaScript":            {fenced("js", "await Sandbox.conjure();"), "conjure"},
		"link":                  {"[a](absent.md)", "does not exist"},
		"anchor":                {"[a](wire.md#absent)", "no such heading"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if err := checkPage(t, parsePage("docs/faulty.md", c.page)); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("the faults of %q are %v, want one with %q", c.page, err, c.want)
			}
		})
	}
}

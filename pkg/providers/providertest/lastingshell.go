package providertest

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *suite) lastingShell(t *testing.T) {
	box, plain := s.session(t).withContextsFor(wire.ContextShell), client.Options{}
	box.wantInContext(client.Command(`mkdir "a b"; v=1; f() { echo "${PWD##*/} $v $K $1"; }; rm -rf "$TMPDIR"/.sandyard-*`), plain, "")
	box.wantInContext(client.Argv("cd", "a b"), plain, "")
	fed := client.Options{Stdin: strings.NewReader("in\n"), Env: map[string]string{"K": "k"}}
	box.wantInContext(client.Command(`cat; cat /dev/stdin; f >/dev/stdout`), fed, "in\na b 1 k \n")
	wantRefusal(t, box.Do(client.Command("true"), client.Options{Context: "main", Env: map[string]string{"a;b": "c"}}), wire.CodeInvalidRequest)
	wantStatus(t, box.Do(client.Command("while :; do sleep 600; done"), client.Options{Context: "main", Timeout: time.Second}), wire.StatusTimedOut)
	box.wantInContext(client.Argv("f", "$v '"), plain, "a b 1  $v '\n")

	left := box.Do(client.Command("exit 3"), client.Options{Context: "main"})
	wantNotice(t, left, wire.NoticeContextReset)
	next := box.Do(client.Command("echo [$v]"), client.Options{Context: "main"})
	if left.ExitCode != 3 || string(next.Stdout) != "[]\n" {
		t.Errorf("got %s\nand %s\nwant 3, and then a new shell", describe(left), describe(next))
	}
}

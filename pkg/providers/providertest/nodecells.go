package providertest

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *suite) nodeCells(t *testing.T) {
	box := s.session(t).withContextsFor(wire.ContextNode)
	node := func(source string) client.Action { return client.Code(wire.ContextNode, source) }
	first := box.Do(node("const n = await Promise.resolve(5); n + 1"), client.Options{Context: "main"})
	if first.Error != nil && first.Error.Code == wire.CodeCapabilityUnsupported {
		t.Skip("the image has no Node")
	}
	if len(first.Outputs) != 1 || string(first.Outputs[0].Data) != "6" {
		t.Fatalf("got %s\nwith %v, want 6", describe(first), first.Outputs)
	}
	// The shell of the same name is another context.
	box.wantInContext(client.Command("echo 'export const m = 2' > m.mjs"), client.Options{}, "")
	wantStatus(t, box.Do(node("while (true) {}"), client.Options{Context: "main", Timeout: time.Second}), wire.StatusTimedOut)
	box.wantInContext(node("import { m } from './m.mjs'; console.log(n * m, fs.readFileSync(0, 'utf8'))"), client.Options{Stdin: strings.NewReader("in")}, "10 in\n")
	wantNotice(t, box.Do(node("process.exit(3)"), client.Options{Context: "main"}), wire.NoticeContextReset)
}

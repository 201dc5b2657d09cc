package operator

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// HasAccountsSecret reports whether it is an operator whose file is of the first release's form, and so can make NATS users for ever.
func (m Member) HasAccountsSecret() bool { return m.Role == wire.RoleOperator && m.NATSGrantor == "" }

// firstReleaseNodes names the live workers that may sign no session's record: they serve no later protocol than that release's.
func firstReleaseNodes(workers []queue.Worker) (nodes []string) {
	for _, w := range workers {
		if w.Advert != nil && w.Advert.Protocol <= wire.Protocol5 {
			nodes = append(nodes, w.Node)
		}
	}
	return nodes
}

// checkKeys names the revocations that were left half done, and what remains of a move from the first release's keys.
func checkKeys(ctx context.Context, f *Fleet, s *Status, live []queue.Worker) error {
	members, err := f.Members().List(ctx, wire.RoleWorker, wire.RoleOperator, wire.RoleReader)
	s.KeySteps = []string{}
	step := func(format string, args ...any) { s.KeySteps = append(s.KeySteps, fmt.Sprintf(format, args...)) }
	var sharing, oldOperators []string
	for _, m := range members {
		switch {
		case m.Revoked && m.Ended == 0 && m.Role == wire.RoleWorker:
			s.problem("the revocation of the workers' key %s is not complete; run `yardctl workers revoke %[1]s` again", m.Name)
		case m.Revoked && m.Ended == 0:
			s.problem("the revocation of the operator %s is not complete; run `yardctl operators revoke %[1]s` again", m.Name)
		case m.Revoked:
		case m.Role == wire.RoleWorker && m.Name == wire.SharedWorkerName:
			sharing = m.Nodes
		case m.HasAccountsSecret():
			oldOperators = append(oldOperators, m.Name)
		}
	}
	if f.identity.Trust.AcceptsUnsigned() {
		if old := firstReleaseNodes(live); len(old) > 0 {
			step("upgrade the workers %s, which sign no session's record", strings.Join(old, ", "))
		}
		if len(sharing) > 0 {
			step("the workers %s use the shared key; give each a file from `yardctl workers add`", strings.Join(sharing, ", "))
		}
		step("revoke the workers' shared key once none uses it, with `yardctl workers revoke %s`; until then unsigned records of sessions are accepted", wire.SharedWorkerName)
	}
	if len(oldOperators) > 0 {
		step("the files of the operators %s can make NATS users even once revoked; replace each with `yardctl operators add`, revoke it, and destroy every copy",
			strings.Join(oldOperators, ", "))
	}
	return err
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type revokeWorkerCommand struct {
	Name string `arg:"" help:"As 'yardctl workers list' shows it. The key that the first release's workers share is 'worker'."`
}

func (c *revokeWorkerCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	done, err := fleet.Revocations().RevokeWorker(ctx, c.Name)
	for _, r := range done {
		if len(r.Nodes) > 0 {
			say(fmt.Sprintf("the workers %s used this key, and are shut out. Their sandboxes and jobs go on, and their sessions wait: "+
				"start each again with a file from `yardctl workers add`", strings.Join(r.Nodes, ", ")))
		}
	}
	if err == nil {
		printRevoked(done)
	}
	return err
}

func printRevoked(done []operator.Revoked) {
	for _, r := range done {
		fmt.Println("revoked", r.Key.Key)
	}
}

type revokeOperatorCommand struct {
	Name string `arg:"" help:"As 'yardctl operators list' shows it."`
	rootSecretFlag
}

func (c *revokeOperatorCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	root, err := fleet.Members().Root(c.RootSecret)
	if err != nil {
		return err
	}
	ctx, cancel := unhurried(ctx)
	defer cancel()
	done, err := fleet.Revocations().RevokeOperator(ctx, root, c.Name)
	if err == nil {
		printRevoked(done)
	}
	err = cmp.Or(err, printInherited(done)) // also after a failure: the next try will not find these
	if err != nil {
		return err
	}
	if done[0].Changed.IsZero() {
		say(fmt.Sprintf("the fleet had no record of %q, so check the spelling: this is the key that the first release's init gives that name", c.Name))
	}
	if done[0].HasAccountsSecret() {
		say("a file of the first release holds accounts_secret, which cannot be revoked. Its signature is void now, but whoever has that file can still " +
			"make NATS users, and so read, change and delete all that is stored. Destroy every copy; if one was stolen, make a new fleet")
	}
	return nil
}

// printInherited lists what the revoked operators had signed, for a person to judge.
func printInherited(done []operator.Revoked) error {
	var rows [][]string
	for _, r := range done {
		for _, key := range r.Keys {
			switch {
			case key.Role == wire.RoleWorker:
				rows = append(rows, []string{"revocation", "workers' key " + key.Name, key.Key.String()[:16], ""})
			case key.MayConnect():
				rights := cmp.Or(strings.Join(key.Profiles, ","), "all profiles")
				if key.ActForUsers {
					rights += ", acts for users"
				}
				rows = append(rows, []string{"key", key.Tenant + "/" + key.Name, key.Key.String()[:16], rights})
			}
		}
		for _, b := range r.Approvals {
			rows = append(rows, []string{"approval", b.Tenant + "/" + b.Name, fmt.Sprintf("%.16s", b.Hash), cmp.Or(strings.Join(b.Approval.Granted, " "), "no grants")})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	fmt.Println("That operator signed these, and they still hold. Take back what you do not trust, with `yardctl keys revoke` and `yardctl revoke`.")
	return display.Table(os.Stdout, append([][]string{{"WHAT", "NAME", "KEY OR HASH", "RIGHTS"}}, rows...))
}

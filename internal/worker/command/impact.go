package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/worker"
)

// impactTimeout bounds the reading of the fleet, whose streams may have no leader.
const impactTimeout = time.Minute

// checkImpact lists the sessions that a configuration would affect, and fails if any would lose its files.
func (p program) checkImpact(path string, o worker.Options) error {
	w, _, err := p.loadMember(context.Background(), path, o)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), impactTimeout)
	defer cancel()
	changes, err := w.Impact(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s is valid", cmp.Or(path, "the built-in configuration"))
	if len(changes) == 0 {
		fmt.Println(", and would restart no sandbox and strand no session")
		return nil
	}
	fmt.Print(", and would do this:\n\n")
	rows, lost := [][]string{{"EFFECT", "PROFILE", "TENANT", "AGENT", "USER", "SESSION", "NODE"}}, 0
	for _, c := range changes {
		s := c.Sandbox
		rows = append(rows, []string{c.Effect.String(), s.Profile, c.Place.Tenant, c.Place.Agent, cmp.Or(s.User, "-"), cmp.Or(s.Session, "-"), cmp.Or(s.Node, "any")})
		if c.Effect.LosesFiles() {
			lost++
		}
	}
	if err := display.Table(os.Stdout, rows); err != nil || lost == 0 {
		return err
	}
	return fmt.Errorf("%d of these sessions would lose the way to their files", lost)
}

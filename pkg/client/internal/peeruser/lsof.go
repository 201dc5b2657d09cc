package peeruser

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const lsofTimeout = 10 * time.Second

// checkWithLsof looks among the sockets of this user's processes for one that is connected from one address to another.
// It is for systems that have no table of sockets, and is built everywhere so that it can be tested.
func checkWithLsof(program string, from, to netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(context.Background(), lsofTimeout)
	defer cancel()
	lsof := exec.CommandContext(ctx, program, "-n", "-P", "-w", "-Fn", "-a", "-u", strconv.Itoa(os.Geteuid()), fmt.Sprint("-iTCP:", from.Port()))
	names, err := lsof.Output()
	if strings.Contains(string(names), fmt.Sprintf("\nn%s->%s\n", from, to)) {
		return nil
	}
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran { // it exits with 1 if it finds nothing
		return fmt.Errorf("find its user: %w", err)
	}
	return errUnknown
}

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/test/rig"
)

// cluster gives the CPU cost of each part, since one machine cannot show scaling.
func cluster(*bench) {
	rows := [][]string{{"workers", "warm true", "a second", "CPU for each: agent", "each server", "the busiest", "workers", "guests"}}
	for _, workers := range []int{1, 2, 4} {
		check(new(bench).run(func(b *bench) { rows = append(rows, b.measureCluster(workers)) }))
	}
	check(display.Table(os.Stdout, rows))
}

func (b *bench) start(dir string, env []string, argv ...string) (pid int) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	check(cmd.Start())
	b.later(func() error {
		err := cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait() // nats-server gives 1
		return err
	})
	return cmd.Process.Pid
}

func (b *bench) measureCluster(count int) []string {
	const sessions, steps = 64, 4000
	dir := b.folder()
	plan := operator.Plan{Operators: []string{"operator"}, Agents: []string{"bench/agent"}}
	for range 3 {
		plan.Servers.URLs, plan.Servers.Routes = append(plan.Servers.URLs, "tls://"+rig.FreeAddress()), append(plan.Servers.Routes, rig.FreeAddress())
	}
	check(operator.Init(dir, plan))
	var servers, workers []int
	for i := range 3 {
		servers = append(servers, b.start(filepath.Join(dir, "nats-"+strconv.Itoa(i)), nil, must(rig.NATSServer()), "-c", "nats.conf"))
	}
	for range count {
		workers = append(workers, b.start(filepath.Join(dir, "worker"), []string{"SANDYARD_HOME=" + b.folder()}, filepath.Join(*bin, "worker"), "run", "--config", "config.yaml"))
	}
	admin := awaitWorkers(filepath.Join(dir, "operators", "operator.creds"), count)
	a := &agent{client: must(client.Connect(ctx, client.Config{Credentials: filepath.Join(dir, "agents", "bench", "agent.creds")}))}
	b.later(func() error {
		defer admin.Close()
		a.client.Close()
		all, err := admin.Sessions().List(ctx, operator.Selection{})
		if err == nil {
			_, err = admin.Sessions().Destroy(ctx, all, false, false)
		}
		return err
	})
	check(together(sessions, 4*sessions, a.inSession))
	warm := timed("", nil)
	for range 300 {
		warm.times = append(warm.times, elapsed(func() error { return a.inSession(0) }))
	}

	var guests []int
	for _, pid := range workers {
		guests = append(guests, guestsOf(pid)...)
	}
	groups := [][]int{{os.Getpid()}, servers[:1], servers[1:2], servers[2:], workers, guests}
	cost := make([]time.Duration, len(groups))
	for i, pids := range groups {
		cost[i] = -cpuTime(pids...)
	}
	took := elapsed(func() error { return together(sessions, steps, a.inSession) })
	for i, pids := range groups {
		cost[i] += cpuTime(pids...)
	}
	each := func(total time.Duration) string { return fmt.Sprintf("%.2f ms", total.Seconds()*1000/steps) }
	return []string{
		strconv.Itoa(count), fmt.Sprintf("%.2f ms", warm.median()), fmt.Sprintf("%.0f", steps/took.Seconds()),
		each(cost[0]), each((cost[1] + cost[2] + cost[3]) / 3), each(slices.Max(cost[1:4])), each(cost[4]), each(cost[5]),
	}
}

func awaitWorkers(credentials string, count int) *operator.Fleet {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if admin, err := operator.Connect(ctx, credentials, nil); err == nil {
			if status, err := operator.Survey(ctx, admin); err == nil && len(status.Workers) == count {
				return admin
			}
			admin.Close()
		}
	}
	panic(failure{fmt.Errorf("%d workers did not join", count)})
}

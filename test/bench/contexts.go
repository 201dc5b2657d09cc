package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// aCell has a value, so that showing one is timed too.
const aCell = "n = 1; n + 1"

func contexts(b *bench) {
	python := must(filepath.EvalSymlinks(must(filepath.Abs(*notebook))))
	f := b.startFleet(fmt.Sprintf("profiles: {default: {}, ipython: {path: [%q], policy: {fs_allow_read: [%q]}}}", python+"/bin", python))
	inContext := func(profile string, action client.Action) func() error {
		return func() error { return f.do(action, client.Options{Profile: profile, Context: "main"}) }
	}
	check(inContext("default", client.Code("python", `import importlib.util; assert not importlib.util.find_spec("IPython"), "the system's Python has IPython"`))())
	check(inContext("ipython", client.Code("python", "assert get_ipython()"))())
	count := max(*samples/4, 1)

	warm := timed("warm true", f.step(doTrue))
	cell := timed("a Python cell, with no IPython", inContext("default", client.Code("python", aCell)))
	shell := timed("true in a lasting shell", inContext("default", client.Command("true")))
	compare(count, warm, cell, shell, timed("a JavaScript cell", inContext("default", client.Code("node", aCell))))
	atMost("a cell, in warm trues", cell.median()/warm.median(), 1.25)
	atMost("a command in a lasting shell, in warm trues", shell.median()/warm.median(), 1.25)

	ipython := timed("a cell with IPython", inContext("ipython", client.Code("python", aCell)))
	kernel := timed("a Jupyter kernel's round trip", b.startKernel(python))
	writes := timed("three synced JetStream writes", b.threeWrites(f))
	compare(count, ipython, kernel, writes)
	atLeast("cells with IPython in the time of one round trip", kernel.median()/ipython.median(), 2)
	fmt.Printf("  the same for a cell that cost only its three synced writes: %.3g\n", kernel.median()/writes.median())
}

// startKernel returns a step that runs aCell in ipykernel, through jupyter_client and Unix sockets, with no sandbox.
func (b *bench) startKernel(python string) func() error {
	cmd := exec.Command(python+"/bin/python", must(filepath.Abs("test/notebook/kernel.py")))
	cmd.Dir, cmd.Stderr = b.folder(), os.Stderr
	cmd.Env = []string{"HOME=" + cmd.Dir, "PATH=" + python + "/bin"}
	cells, answers := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	b.later(func() error { return errors.Join(cells.Close(), cmd.Wait()) })
	return func() error {
		if _, err := fmt.Fprintf(cells, "%q\n", aCell); err != nil {
			return err
		}
		answer, err := answers.ReadBytes('\n')
		if err == nil && !bytes.Contains(answer, []byte(`"text/plain": "2"`)) {
			err = fmt.Errorf("the kernel answered %s", answer)
		}
		return err
	}
}

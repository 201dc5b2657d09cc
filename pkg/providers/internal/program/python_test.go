package program

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestInterpreter_RunsCells(t *testing.T) {
	onBoth(t, func(t *testing.T, c *testContext) {
		for _, standard := range []string{"token.py", "random.py", "code.py", "cmd.py"} {
			c.check(os.WriteFile(filepath.Join(c.dir, standard), []byte("raise SystemExit"), 0o600))
		}
		c.want(
			step{"def f(x):\n    return 1 / x", "", ""},
			step{"\n\nf(0)", "!ZeroDivisionError", "Traceback (most recent call last):\n  File \"<cell 2>\", line 3, in <module>\n    f(0)\n"},
			step{"1 +", "!SyntaxError", `File "<cell 3>", line 1`},
			step{"return", "!SyntaxError", `File "<cell 4>", line 1`},
			step{"\nif f:\n  1\n 2", "!IndentationError", `File "<cell 5>", line 4`},
			step{"print('''\n>>> kept''')", "\n>>> kept\n", ""},
			step{"\ufeff# indented\r\n\r\n    if f:\r\n        n = 6\r\n    n * 7\r\n", "<text/plain>42", ""},
			step{"\t_ + 1", "<text/plain>43", ""},
			step{"n;  # quiet", "", ""},
			step{"n  # loud;", "<text/plain>6", ""},
			step{"open(0, closefd=False).read()", "<text/plain>''", ""},
			step{"%matplotlib inline\nif n:\n    %matplotlib notebook\nprint('''\n%matplotlib''', (7\n%n))", "\n%matplotlib 1\n", ""},
		)
		for _, source := range []string{"import sys; sys.exit(3)", "import asyncio\nawait asyncio.sleep(0)\nsys.exit(3)"} {
			if got := c.run(source); got != (cellResult{status: 3}) {
				t.Errorf("%s: got %+v, want only the status 3", source, got)
			}
		}
		if got := c.run("f(0)", "SANDYARD_QUIET_EXCEPTIONS=1"); got != (cellResult{1, "!ZeroDivisionError", ""}) {
			t.Errorf("a quiet exception gave %+v", got)
		}
		c.want(
			step{"task = asyncio.create_task(asyncio.sleep(0, 5))", "", ""},
			step{"await task", "<text/plain>5", ""},
			step{"asyncio.run(asyncio.sleep(0, 6))", "<text/plain>6", ""},
			step{"import os\nos.kill(os.getpid(), 2)\nwhile True: pass", "!KeyboardInterrupt", "KeyboardInterrupt"},
			step{"asyncio.get_running_loop().call_soon(os.kill, os.getpid(), 2)\nawait asyncio.sleep(600)", "!KeyboardInterrupt", "KeyboardInterrupt"},
			step{"if os.fork(): os.wait()", "", ""},
			step{"n", "<text/plain>6", ""},
		)
	})
}

func TestInterpreter_RefusesNoVariableForItsOwnImports(t *testing.T) {
	onBoth(t, func(t *testing.T, c *testContext) {
		c.want(step{"import os", "", ""})
		env := []string{"OMP_NUM_THREADS=2", "TERM=a", "NO_COLOR=1", "HOME=/", "IPYTHONDIR=/"}
		if got := c.run("import ctypes\nos.environ['TERM']", env...); got.shown != "<text/plain>'a'" {
			t.Errorf("got %+v, want the variable", got)
		}
		if got := c.run("pass", "OMP_NUM_THREADS=3"); got.shown != "<sandyard/refused-variable>OMP_NUM_THREADS" {
			t.Errorf("got %+v, want a refusal", got)
		}
	})
}

func TestInterpreter_ShowsEveryForm(t *testing.T) {
	onBoth(t, func(_ *testing.T, c *testContext) {
		c.want(
			step{"def having(**methods):\n    return type('T', (), dict(__repr__=lambda _: 'T', **methods))()", "", ""},
			step{"having(_repr_png_=lambda _: 'iVBORw==')", "<text/plain>T<image/png>PNG", ""},
			step{"having(_repr_png_=lambda _: (b'\\x89PNG', {}))", "<text/plain>T<image/png>PNG", ""},
			step{"having(_repr_mimebundle_=lambda _, **__: {'image/png': 'iVBORw=='})", "<text/plain>T<image/png>PNG", ""},
			step{"having(_repr_mimebundle_=lambda _, include, exclude: ({'a/b+json': {'é': [1]}}, {}))", `<text/plain>T<a/b+json>{"é": [1]}`, ""},
			step{"having(_repr_json_=lambda _: [1], _repr_pdf_=lambda _: b'%PDF')", "<text/plain>T<application/pdf>%PDF<application/json>[1]", ""},
			step{"having(_ipython_display_=lambda _: display(1, 2))", "<text/plain>1<text/plain>2", ""},
			step{"display({'no type': 'a', 'image/gif': 'R', 'text/csv': 'b'}, raw=True)", "<text/csv>b", "left out the form 'no type'"},
			step{"display({'text/html': 'x' * (9 << 20), 'text/csv': 'b'}, raw=True)", "<text/csv>b", "too_large"},
			step{"class Broken:\n    __repr__ = lambda _: 1 / 0\nBroken()", "!ZeroDivisionError", "1 / 0"},
		)
	})
}

func TestInterpreter_LaterCellsPrint(t *testing.T) {
	onBoth(t, func(_ *testing.T, c *testContext) {
		prints := step{"print(1); print(2, file=sys.stderr)", "1\n", "2\n"}
		c.want(
			step{"import io, sys\nsys.stdout = sys.stderr = io.StringIO()\n1 / 0", "!ZeroDivisionError", "1 / 0"}, prints,
			step{"sys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nsys.stderr = open(2, 'w')\n1 / 0", "!ZeroDivisionError", "1 / 0"}, prints,
			step{"with open('log', 'w') as sys.stdout: print(0)", "", ""}, prints,
			step{"sys.stdout.close()\nsys.stderr = None", "", ""}, prints,
			step{"usual, sys.stdout = sys.stdout, io.StringIO()", "", ""},
			step{"print('kept')\nkept, sys.stdout = sys.stdout, usual\nkept.getvalue()", `<text/plain>'kept\n'`, ""},
		)
	})
}

func TestInterpreter_APoolPrintsInTheRunningCell(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it takes Linux")
	}
	onBoth(t, func(_ *testing.T, c *testContext) {
		for _, method := range []string{"fork", "spawn", "forkserver"} {
			c.want(
				step{"import logging, multiprocessing\npool = multiprocessing.get_context('" + method + "').Pool(1)\npool.apply(print, [0])", "0\n", ""},
				step{"print(1)\npool.map(print, [2, 3])\nprint(4)", "1\n2\n3\n4\n", ""},
				step{"pool.apply(logging.warning, ['late'])\npool.close()\npool.join()", "", "late"},
			)
		}
	})
}

func TestInterpreter_NamesWhatNeedsIPython(t *testing.T) {
	t.Parallel()
	c := startContext(t, plainPython())
	for source, name := range map[string]string{
		"%%time\nran = 1": "%%time", "%%bash\necho it's": "%%bash", "ran = 1\n%pip list": "%pip", "pip install a": "%pip",
		"%matplotlib inline\nif 1:\n    !echo it's": "a ! command", "a, b = !ls": "a ! command", "t = %timeit -o 1": "%timeit", "len?": "help with ?",
	} {
		c.want(step{source, "!SyntaxError", "SyntaxError: " + name + " needs IPython, which this sandbox lacks: install the Python package ipython"})
	}
	c.want(
		step{"'''\n%time\n'''\n1 +", "!SyntaxError", "SyntaxError: invalid syntax"},
		step{"'ran' in dir()", "<text/plain>False", ""},
	)
}

func TestInterpreter_RunsMagics(t *testing.T) {
	t.Parallel()
	c := startContext(t, notebookPython(t))
	c.want(
		step{"n = 6\n!echo {n} $n >&2; exit 4\n_exit_code", "6 6\n<text/plain>4", ""},
		step{"def local(m):\n    lines = !echo {m}\n    return lines\nlocal(7)", "<text/plain>['7']", ""},
		step{"%%capture got\nprint(n)\n!echo 7\ndisplay(8)", "", ""},
		step{"got.stdout, len(got.outputs)", `<text/plain>('6\n7\n', 1)`, ""},
		step{"%%capture\n1 / 0", "!ZeroDivisionError", `File "<cell 5.1>", line 1`},
		step{"%%writefile a.py\nraise KeyError", "Writing a.py\n", ""},
		step{"%run a.py", "!KeyError", `a.py", line 1`},
		step{"%nothing", "!UsageError", "%nothing"},
		step{"!kill -INT $PPID; exec sleep 600\nprint('not reached')", "!KeyboardInterrupt", "KeyboardInterrupt"},
		step{"from IPython.display import *\ndisplay(HTML('<b>x</b>'))", "<text/plain><IPython.core.display.HTML object><text/html><b>x</b>", ""},
		step{"h = display(1, display_id=True)\ndisplay(2)\nh.update(3)", "<text/plain>3<text/plain>2", ""},
		step{"display(1)\nclear_output()\ndisplay(2)", "<text/plain>1<sandyard/cleared><text/plain>2", ""},
		step{"for i in range(1100):\n    clear_output(wait=True)\n    display(i)\n1 / 0", "<text/plain>1099!ZeroDivisionError", "1 / 0"},
		step{"class T:\n    __repr__ = lambda _: 'T'\n    _repr_html_ = lambda _: 1 / 0\nT()", "<text/plain>T", "ZeroDivisionError"},
		step{"import glob\nglob.glob('.ipython/**/*.sqlite', recursive=True)", "<text/plain>[]", ""},
	)
	for source, want := range map[string]string{"%%time\nn": "Wall time", "%pip --version": "pip ", "len?": "Return the number of items"} {
		if got := c.run(source); got.status != 0 || !strings.Contains(got.shown, want) {
			t.Errorf("%s: got %+v, want %q", source, got, want)
		}
	}
	if got := c.run("exit(3)"); got != (cellResult{status: 3}) {
		t.Errorf("exit(3) gave %+v", got)
	}
}

func TestInterpreter_ShowsImagesBeforeAndAfterIPythonIsInstalled(t *testing.T) {
	t.Parallel()
	found, err := exec.Command(notebookPython(t)[0], "-c", "import IPython; print(end=IPython.__path__[0])").Output()
	packages := t.TempDir()
	c := startContext(t, plainPython(), "PYTHONPATH="+packages)
	c.check(err)
	entries, err := os.ReadDir(filepath.Dir(string(found)))
	c.check(err)
	for _, entry := range entries {
		if entry.Name() != "IPython" {
			c.check(os.Symlink(filepath.Join(filepath.Dir(string(found)), entry.Name()), filepath.Join(packages, entry.Name())))
		}
	}
	images := func(figure string) {
		t.Helper()
		c.want(
			step{"plt.plot([1]);", figure, ""},
			step{"%matplotlib inline\nplt.plot([1])\nplt.show()\nplt.plot([2])\nplt.gcf()", figure + figure, ""},
			step{"Image.new('CMYK', (2, 3)).show()", "<text/plain><PIL.Image.Image image mode=CMYK size=2x3><image/png>PNG", ""},
		)
	}
	c.want(step{"import matplotlib.pyplot as plt\nfrom PIL import Image\nImage.new('L', (1, 1)).save('q.png')\nOut = 5\n6", "<text/plain>6", ""})
	images("<image/png>PNG")

	ipython := filepath.Join(packages, "IPython")
	c.check(os.Mkdir(ipython, 0o700))
	c.check(os.WriteFile(filepath.Join(ipython, "__init__.py"), []byte("1 / 0"), 0o600))
	c.want(step{"Out", "<text/plain>5", "IPython did not start"}, step{"6", "<text/plain>6", ""})
	c.check(os.RemoveAll(ipython))
	c.check(os.Symlink(string(found), ipython))

	const text = "<text/plain><Figure size 640x480 with 1 Axes>"
	c.want(step{"!echo {Out} {_}", "5 6\n", ""})
	images(text + "<image/png>PNG")
	c.want(
		step{"import IPython\nIPython.display.Image('q.png')", "<text/plain><IPython.core.display.Image object><image/png>PNG", ""},
		step{"%config InlineBackend.figure_formats = ['svg']\nplt.plot([1]);", text + "<image/svg+xml><?xm", ""},
	)
}

func TestLoader_RunsAScriptAsPythonDoes(t *testing.T) {
	t.Parallel()
	const script = `import inspect, multiprocessing, os, sys
def square(n): return n * n
if __name__ == "__main__":
    print(sorted(globals()), type(__loader__), __spec__, __package__, sys.argv == [__file__], inspect.getsource(square))
    os.chdir("/")
    import near
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(square, [1, 2]))
    square(None)
`
	dir := t.TempDir()
	for name, source := range map[string]string{"main.py": script, "near.py": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	output := func(args ...string) string {
		cmd := exec.Command(plainPython()[0], append(args, filepath.Join(dir, "main.py"))...)
		cmd.Dir = dir
		out, _ := cmd.CombinedOutput() // it ends in an exception
		return string(out)
	}
	if got, want := output("-Su", "-c", pythonLoader), output("-Su"); got != want || strings.Count(got, "[1, 4]") != 3 {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

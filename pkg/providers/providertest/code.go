package providertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// codeAsFile checks Python, which every sandbox has.
func (s *suite) codeAsFile(t *testing.T) {
	if !slices.Contains(s.can.Languages, "python") {
		t.Skip("the provider claims no Python")
	}
	box := s.session(t)
	box.write("near.py", "word = 'near'")
	const source = `import inspect, multiprocessing, os, subprocess, sys
import near
def square(n): return n * n
if sys.argv[1:] == ["child"]:
    print("child", near.word)
elif __name__ == "__main__":
    print(sys.argv == [__file__], inspect.getsourcelines(square)[1], input(), sorted(set(os.listdir()) - {"__pycache__"}), flush=True)
    subprocess.run([sys.executable, __file__, "child"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [1, 2]))
    print(__file__)
`
	r := box.Do(python(source), client.Options{Stdin: strings.NewReader("fed\n")})
	file, ok := strings.CutPrefix(string(r.Stdout), "True 3 fed ['near.py']\nchild near\n[1, 4]\n")
	if !ok || r.ExitCode != 0 {
		t.Fatalf("got %s\nwant what a file would print", describe(r))
	}
	Eventually(t, "the code's folder to be removed", func() bool {
		return box.Do(client.Argv("sh", "-c", `test -e "${0%/*}"`, strings.TrimSpace(file)), client.Options{}).ExitCode == 1
	})
}

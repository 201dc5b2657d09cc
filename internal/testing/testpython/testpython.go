// Package testpython gives a test a virtual environment, and packages to install in it with no network.
package testpython

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// WriteWheels is Python that writes the versions 1.0 and 2.0 of the package tiny into the folder wheels.
// The module has the attribute version, and the program tiny prints it.
const WriteWheels = `import os, zipfile
os.mkdir("wheels")
for version in "1.0", "2.0":
    info = f"tiny-{version}.dist-info/"
    files = {
        "tiny.py": f"version = {version!r}\ndef main(): print(version)",
        info + "METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n",
        info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        info + "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        info + "RECORD": "",
    }
    files[info + "RECORD"] = "".join(name + ",,\n" for name in files)
    with zipfile.ZipFile(f"wheels/tiny-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
`

// Venv makes an environment of the system's Python, with pip. If the system
// cannot make one, it skips the test, or fails it if $CI is true.
func Venv(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "venv")
	output, err := exec.Command("/usr/bin/python3", "-m", "venv", dir).CombinedOutput()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("make a virtual environment: %v\n%s", err, output)
	} else if err != nil {
		t.Skipf("make a virtual environment: %v\n%s", err, output)
	}
	return dir
}

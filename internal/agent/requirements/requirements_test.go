package requirements

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const sample = `# Tools, for the café \
requests >= 2.31 , < 3   # via nothing

celery [ redis, auth ] (~= 5.3)
	torch==2.1.0+cpu
numpy \
    ==1.26.\
4
requests>=2.31,<3
six \`

const sampleSpecs = "requests>=2.31,<3 stdin:2, celery[redis,auth](~=5.3) stdin:4, torch==2.1.0+cpu stdin:5, numpy==1.26.4 stdin:6, six stdin:10"

func specsAndPlaces(found []Requirement) string {
	var texts []string
	for _, r := range found {
		texts = append(texts, r.Spec+" "+r.Place)
	}
	return strings.Join(texts, ", ")
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestRead_GivesTheSameSpecsHoweverTheFileWasSaved(t *testing.T) {
	t.Parallel()
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean": sample, "CRLF": windows, "CR": strings.ReplaceAll(sample, "\n", "\r"), "BOM": "\ufeff" + windows,
		"PowerShell": inUTF16(binary.LittleEndian, "\ufeff"+windows), "UTF-16BE": inUTF16(binary.BigEndian, "\ufeff"+sample),
		"Latin-1": strings.ReplaceAll(sample, "é", "\xe9"), "trailing blanks": strings.ReplaceAll(sample, "\n", " \t\n"),
	} {
		if got, err := Read(strings.NewReader(text), "-"); err != nil || specsAndPlaces(got) != sampleSpecs {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, sampleSpecs)
		}
	}
}

var (
	hashA, hashB = "sha256:" + strings.Repeat("a", 64), "sha512:" + strings.Repeat("b", 128)
	locked       = `numpy==2.0.2 ; python_full_version < '3.10' \
    --hash=` + hashA + ` \
    --hash ` + hashB + `
    # via demo
numpy==2.0.2;(os_name=="nt" or 'linux' not in sys_platform) and platform_machine != "x86-64"
`
)

func TestRead_KeepsTheMarkersAndHashesOfALockFile(t *testing.T) {
	t.Parallel()
	want := []Requirement{
		{"numpy==2.0.2", wire.Condition{Marker: "python_full_version < '3.10'", Hashes: []string{hashA, hashB}}, "stdin:1"},
		{"numpy==2.0.2", wire.Condition{Marker: `(os_name=="nt" or 'linux' not in sys_platform) and platform_machine != "x86-64"`}, "stdin:5"},
	}
	if got, err := Read(strings.NewReader(locked+locked), "-"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestRead_NamesTheLineAndTheCauseAndQuotesNothing(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{
		`secret ; os_name == "${secret}"`:           "environment marker",
		"secret ;":                                  "no environment marker",
		"--hash=sha256:secret":                      "options",
		"secret==1 \\\n  --hash=sha256:00":          "whole digest",
		"-e ./secret":                               "options",
		"-c secret.txt":                             "options",
		"secret --config-settings=a=b":              "options",
		"--extra-index-url https://secret@a.test/":  "package_registries",
		"-r https://secret@a.test/r.txt":            "one local file",
		"-r":                                        "one local file",
		"x @ https://secret@a.test/x.whl":           "only registry packages",
		"git+https://secret@a.test/x":               "only registry packages",
		"./secret":                                  "path",
		"secret other":                              "whitespace",
		"secret==1 0":                               "whitespace",
		"secret > = 1":                              "inside a comparison",
		"secret=1.0":                                "PEP 440",
		"secret==${VERSION}":                        "PEP 440",
		"secret#comment":                            "valid name",
		"secret" + strings.Repeat("x", 300):         "longer than 256",
		inUTF16(binary.LittleEndian, "secret==1.0"): "UTF-16",
	} {
		_, err := Read(strings.NewReader("# first\r\nfine \\\r\n ==1\r\n"+line+"\n"), "-")
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "stdin:4: ") || !strings.Contains(text, cause) || strings.Contains(text, "secret") {
			t.Errorf("%q: error = %v, want line 4 and %q", line, err, cause)
		}
	}
}

func TestRead_FollowsIncludesWithinItsLimits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	files := map[string]string{
		"all": "a\n-r sub/base\n--requirement='sub/with space'\nd", "sub/base": "b\n-r../all\n-r base", "sub/with space": "c",
		"outer": "-r sub/bad", "sub/bad": "a\nb c", "dangling": "\n-r absent", "half": strings.Repeat("#", maxBytes/2+1), "large": "-r half\n" + strings.Repeat("\n", maxBytes/2),
	}
	for i := range wire.MaxPackages + 1 {
		files["many"] += fmt.Sprintf("p%d\n", i)
	}
	for i := range maxFiles + 1 {
		files[fmt.Sprint("chain", i)] = fmt.Sprint("-r chain", i+1)
	}
	if err := os.Mkdir(filepath.Join(dir, "sub"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const all = "a all:1, b sub/base:1, c sub/with space:1, d all:4"
	if got, err := Read(nil, filepath.Join(dir, "all")); err != nil || strings.ReplaceAll(specsAndPlaces(got), dir+"/", "") != all {
		t.Errorf("got %q, %v; want %s", got, err, all)
	}
	for name, want := range map[string]string{
		"outer": "sub/bad:2: ", "dangling": "dangling:2: open ", "sub": "is a directory",
		"large": "limit of 1 MiB", "many": "many:257: one install takes at most 256", "chain0": "chain31:1: there are more than 32",
	} {
		if _, err := Read(nil, filepath.Join(dir, name)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: error = %v, want %q", name, err, want)
		}
	}
}

// It stops short of Read, which would open whatever path the fuzzer wrote.
func FuzzLines(f *testing.F) {
	f.Add(sample)
	f.Add("-r 'a b'\r\nx ; y\n--hash")
	f.Add(locked)
	bare := func(text string) int { return len(strings.Join(strings.Fields(strings.ReplaceAll(text, ";", "")), "")) }
	f.Fuzz(func(t *testing.T, text string) {
		last := 0
		for number, line := range logicalLines(text) {
			if number <= last {
				t.Errorf("line %d follows line %d", number, last)
			}
			last = number
			r, include, err := parseLine(line)
			if err != nil || include != "" {
				continue
			}
			said := r.Spec + r.Condition.Marker + strings.Join(r.Condition.Hashes, "")
			if bare(said) != bare(hashOption.ReplaceAllString(line, "$1")) || guard.CheckSpec(wire.EcosystemPython, r.Spec) != nil {
				t.Errorf("%q gave %q, want a valid spec, and nothing lost but spaces", line, r)
			}
		}
	})
}

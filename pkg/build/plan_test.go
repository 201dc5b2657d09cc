package build

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPlan_NamesWhatItCannotBuildWithItsLine(t *testing.T) {
	t.Parallel()
	for dockerfile, want := range map[string]string{
		"FROM a\nRUN true\nONBUILD RUN x":                         "line 3: ONBUILD RUN x: the instruction ONBUILD is not supported",
		"FROM a\n\n# note\nfrob x":                                "line 4: frob x: the instruction FROB is not supported",
		"FROM a\nRUN --mount=type=tmpfs,target=/c \\\n ls":        "line 2: RUN --mount=type=tmpfs,target=/c ls: --mount is supported only",
		"FROM a\nRUN --mount=target=/c,type=cache ls":             "",
		"FROM a\nRUN --mount=type=cache,dst=/c,from=b ls":         "--mount is supported only",
		"FROM a\nRUN --mount=type=cache,dst=/c --mount=dst=/d ls": "--mount is supported only",
		"ARG A=$TARGETARCH\nFROM a":                               "line 1: ARG A=$TARGETARCH: TARGETARCH is known only inside a stage",
		"FROM a:${BUILDARCH}":                                     "line 1: FROM a:${BUILDARCH}: BUILDARCH is known only",
		"ARG TARGETARCH=amd64\nFROM a:$TARGETARCH":                "",
		"FROM --platform=$BUILDPLATFORM a":                        "",
		"FROM a\nRUN --network=host x":                            "line 2: RUN --network=host x: the flag --network",
		"FROM a\nCOPY --parents a /":                              "line 2: COPY --parents a /: the flag --parents",
		"FROM a\nCOPY --chmod=u+x a /":                            "line 2: COPY --chmod=u+x a /: --chmod=u+x is not supported",
		"FROM a\nADD https://example.com/a /":                     "line 2: ADD https://example.com/a /: ADD of a URL",
		"FROM a\nCOPY --from=b x /\nFROM a AS b":                  "",
		"FROM a AS b\nCOPY --from=b x /":                          "line 2: COPY --from=b x /: --from=b must name an earlier stage",
		"FROM a\nCOPY --from=7 x /":                               "line 2: COPY --from=7 x /: --from=7 must name",
		"FROM a AS b\nONBUILD RUN x\nFROM a":                      "",
		"FROM a AS b\nONBUILD RUN x\nFROM b":                      "line 2: ONBUILD",
		"FROM a AS b\nFROM a AS B":                                "line 2: FROM a AS B: an earlier stage has the name",
		"FROM scratch":                                            "line 1: FROM scratch: the empty image is not supported",
		"ARG B\nFROM $B":                                          "line 2: FROM $B: the image's name is empty",
		"RUN x\nFROM a":                                           "line 1: RUN x: only ARG",
		"FROM a\nCOPY one":                                        "line 2: COPY one: COPY requires at least two",
		"FROM a\nRUN <<E\nx\nE ":                                  "line 2: unterminated heredoc; its last line",
		"ARG A":                                                   "the Dockerfile has no FROM",
		"FROM a\n" + strings.Repeat("RUN x\n", 999):               "",
		"FROM a\n" + strings.Repeat("RUN x\n", 1000):              "the Dockerfile has 1001 instructions; the limit is 1000",
		"FROM a\n" + strings.Repeat("#\n", 1<<19):                 "too_large: the Dockerfile is over the limit",
		"ARG A=x\n" + strings.Repeat("ARG A=$A$A\n", 40):          "line 18: ARG A=$A$A: the variables in",
	} {
		_, _, err := read(Options{Context: fstest.MapFS{}, Dockerfile: strings.NewReader(dockerfile)})
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.60q: error = %v, want %q", dockerfile, err, want)
		}
	}
}

func TestPlan_ChoosesBasesByGlobalArgsAndTarget(t *testing.T) {
	t.Parallel()
	const dockerfile = "ARG TAG=1\nARG BASE=img:$TAG\nFROM $BASE AS One\nFROM one AS two\nFROM other"
	p, err := newPlan([]byte(dockerfile), map[string]string{"TAG": "2", "TYPO": "x"}, "TWO")
	if err != nil {
		t.Fatal(err)
	}
	if got := p.target.parent.base; got != "img:2" || !slices.Equal(p.unusedArgs, []string{"TYPO"}) {
		t.Errorf("base = %q, unused = %q; want img:2 and TYPO", got, p.unusedArgs)
	}
	if _, err := newPlan([]byte(dockerfile), nil, "three"); err == nil {
		t.Error("a target that no stage has was accepted")
	}
}

func TestVariables_TheLaterOfEnvAndArgHolds(t *testing.T) {
	t.Parallel()
	p, err := newPlan([]byte("FROM a\nARG VERSION=3.9 OTHER=arg PATH\nENV OTHER=env"), nil, "")
	if err != nil {
		t.Fatal(err)
	}
	b, now := &builder{plan: p}, newState(&wire.SnapshotInfo{Config: &wire.ImageConfig{Env: []string{"PATH=/bin", "VERSION=3.13"}}})
	for _, s := range p.target.steps {
		if err := b.step(t.Context(), now, s); err != nil {
			t.Fatal(err)
		}
	}
	const want = "[VERSION=3.9 PATH=/bin OTHER=env] [PATH=/bin VERSION=3.13 OTHER=env]"
	if got := fmt.Sprint(now.variables(), now.config.Env); got != want {
		t.Errorf("a step and the snapshot get %s, want %s", got, want)
	}
}

func TestRead_TakesFilesAsWindowsSavesThem(t *testing.T) {
	t.Parallel()
	windows := func(text string) []byte { return []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")) }
	p, source, err := read(Options{Context: fstest.MapFS{
		"Dockerfile":    {Data: windows("FROM a\nRUN a \\ \n b\nRUN <<E\nc\nd\nE\nRUN cat <<E >f\ng\nE\n")},
		".dockerignore": {Data: windows("secret \nother\n")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"a  b", "c\nd\n", "cat <<E >f\ng\nE"} {
		if got, _ := commandOf(&state{}, p.target.steps[i].command.(*instructions.RunCommand)); !slices.Equal(got, []string{want}) {
			t.Errorf("RUN %d = %q, want %q", i, got, want)
		}
	}
	if hidden, _ := source.Hidden("secret"); !hidden {
		t.Error("the first line of .dockerignore has no effect")
	}
}

func TestRead_TakesALoneCRAsALineEndOnlyInAFileWithNoOther(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"a\rb\r": "a\nb\n", "a\rb\r\n": "a\rb\n"} {
		if got, err := readText(strings.NewReader(text), nil, "file"); string(got) != want || err != nil {
			t.Errorf("%q is read as %q, %v; want %q", text, got, err, want)
		}
	}
}

func pack(t *testing.T, files fstest.MapFS, patterns ...string) (*bytes.Buffer, error) {
	t.Helper()
	_, source, err := read(Options{Context: files, Dockerfile: strings.NewReader("FROM a")})
	if err != nil {
		t.Fatal(err)
	}
	var packed bytes.Buffer
	p := buildcopy.NewPacker(&packed)
	return &packed, errors.Join(p.Pack(source, patterns...), p.Close())
}

func TestCopy_SelectsOnlyFromTheContext(t *testing.T) {
	t.Parallel()
	link := func(to string) *fstest.MapFile { return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(to)} }
	files := fstest.MapFS{
		".dockerignore": {Data: []byte("*.key\nlogs\n!logs/keep\n")},
		"a.txt":         {Data: []byte("A")}, "b.txt": {Data: []byte("B")}, "id.key": {Data: []byte("K")},
		"logs/keep": {}, "logs/drop": {}, "src/x/y": {}, "src/out": link("/etc/passwd"),
		"up": link("../../a.txt"), "top": link("/src"), "key": link("id.key"), "loop": link("loop"),
	}
	for pattern, want := range map[string]string{
		"*.txt": "a.txt=A b.txt=B", "*.key": "", "none*": "", "../a.txt": "a.txt=A", "up": "up=A",
		"src/": "./ ./out>/etc/passwd ./x ./x/y", "top/x": "./ ./y", "logs": "./keep",
		"src/out": "no such file", "missing": "no such file", "id.key": ".dockerignore", "key": ".dockerignore", "loop": "40 symlinks",
	} {
		packed, err := pack(t, files, pattern)
		if err != nil {
			if want == "" || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: error = %v, want %q", pattern, err, want)
			}
			continue
		}
		var got []string
		in := tar.NewReader(packed)
		for h, err := in.Next(); err == nil; h, err = in.Next() {
			body, _ := io.ReadAll(in)
			got = append(got, strings.TrimSuffix(h.Name+"="+string(body), "=")+strings.TrimSuffix(">"+h.Linkname, ">"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s gives %q, want %q", pattern, got, want)
		}
	}
}

func TestCopy_IsKeyedOnContentAndModeButNotTime(t *testing.T) {
	t.Parallel()
	hash := func(name string, file fstest.MapFile) string {
		packed, err := pack(t, fstest.MapFS{name: &file}, ".")
		sum, hashErr := hashWithoutTimes(packed)
		if err := errors.Join(err, hashErr); err != nil {
			t.Fatal(err)
		}
		return string(sum)
	}
	first := hash("a", fstest.MapFile{Data: []byte("1")})
	if first != hash("a", fstest.MapFile{Data: []byte("1"), ModTime: time.Now()}) {
		t.Error("a new time changes the key")
	}
	others := []string{
		hash("b", fstest.MapFile{Data: []byte("1")}), hash("a", fstest.MapFile{Data: []byte("2")}), hash("a", fstest.MapFile{Data: []byte("1"), Mode: 0o700}),
	}
	if i := slices.Index(others, first); i >= 0 {
		t.Errorf("change %d keeps the key", i)
	}
}

func FuzzPlan(f *testing.F) {
	f.Add("ARG A=b\nFROM ${A:-c} AS d\nRUN <<-E\n\t#!/bin/sh\nE\nFROM d\nCOPY --from=0 --chmod=7 a b\nHEALTHCHECK NONE")
	f.Fuzz(func(t *testing.T, dockerfile string) {
		p, err := newPlan([]byte(dockerfile), nil, "")
		if err != nil {
			return
		}
		for _, s := range p.target.steps {
			if err := checkSupport(s.node); err != nil {
				t.Errorf("the plan holds a step that cannot run: %v", err)
			}
			if run, ok := s.command.(*instructions.RunCommand); ok {
				commandOf(&state{}, run)
			}
		}
	})
}

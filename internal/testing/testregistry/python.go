package testregistry

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const simpleJSON = "application/vnd.pypi.simple.v1+json"

// PythonOptions make an index less, or more, like a company's mirror.
type PythonOptions struct {
	// NoDates makes every release Undated.
	NoDates bool
	// HTMLOnly ignores Accept. HTMLDates adds data-upload-time to the links.
	HTMLOnly, HTMLDates bool
	// LegacyAPI serves /pypi/NAME/json too.
	LegacyAPI bool
	// SeparateFiles puts the downloads on a server of their own, Server.Files.
	SeparateFiles bool
}

// Python serves an index under /simple/, as PEP 691 JSON or PEP 503 HTML, and
// each release's wheel at WheelPath, with its PEP 658 metadata.
func (ca *CA) Python(t testing.TB, releases ...Release) *Server {
	t.Helper()
	return ca.PythonWith(t, PythonOptions{}, releases...)
}

// PythonWith is Python with options.
func (ca *CA) PythonWith(t testing.TB, options PythonOptions, releases ...Release) *Server {
	t.Helper()
	index := &pythonIndex{PythonOptions: options, projects: map[string][]wheel{}}
	files := site{}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /simple/{name}/", index.serveProject)
	mux.HandleFunc("GET /simple/{$}", index.serveRoot)
	if options.LegacyAPI {
		mux.HandleFunc("GET /pypi/{name}/json", index.serveLegacy)
	}
	for _, r := range releases {
		w := wheel{Release: r, digest: fmt.Sprintf("%x", sha256.Sum256(r.wheel(t)))}
		if !r.Undated && !options.NoDates {
			w.uploaded = r.published()
		}
		files[r.WheelPath()], files[r.WheelPath()+".metadata"] = r.wheel(t), []byte(r.metadata())
		index.projects[r.Module()] = append(index.projects[r.Module()], w)
	}
	if !options.SeparateFiles {
		mux.Handle("GET /files/", files)
		return ca.serve(t, "python", "/simple/", mux)
	}
	fileServer := ca.serve(t, "files", "", files)
	index.filesURL = fileServer.URL
	server := ca.serve(t, "python", "/simple/", mux)
	server.Files = fileServer
	return server
}

var pythonSeparators = regexp.MustCompile(`[-_.]+`)

func pythonModule(name string) string {
	return pythonSeparators.ReplaceAllString(strings.ToLower(name), "_")
}

// Module is what Python imports it as.
func (r Release) Module() string { return pythonModule(r.Name) }

// WheelPath is the path of its wheel on a Python registry's Files.
func (r Release) WheelPath() string { return "/files/" + r.wheelName() }

func (r Release) wheelName() string { return r.Module() + "-" + r.Version + "-py3-none-any.whl" }

func (r Release) metadata() string {
	text := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", r.Name, r.Version)
	for _, requirement := range r.Requires {
		text += "Requires-Dist: " + requirement + "\n"
	}
	return text
}

func (r Release) wheel(t testing.TB) []byte {
	t.Helper()
	info := r.Module() + "-" + r.Version + ".dist-info/"
	files := tree{
		// The script prints by importing the module.
		r.Module() + ".py": fmt.Sprintf("__version__ = %q\nprint(%q)\n\ndef main():\n    pass\n", r.Version, r.banner()),
		info + "METADATA":  r.metadata(),
		info + "WHEEL":     "Wheel-Version: 1.0\nGenerator: testregistry\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	}
	if r.Program != "" {
		files[info+"entry_points.txt"] = fmt.Sprintf("[console_scripts]\n%s = %s:main\n", r.Program, r.Module())
	}
	var record strings.Builder
	for _, path := range files.paths() {
		digest := sha256.Sum256([]byte(files[path]))
		fmt.Fprintf(&record, "%s,sha256=%s,%d\n", path, base64.RawURLEncoding.EncodeToString(digest[:]), len(files[path]))
	}
	files[info+"RECORD"] = record.String() + info + "RECORD,,\n"
	return files.zip(t)
}

type wheel struct {
	Release
	digest, uploaded string
}

type pythonIndex struct {
	PythonOptions
	projects map[string][]wheel // by module
	filesURL string
}

func (x *pythonIndex) serveRoot(w http.ResponseWriter, r *http.Request) {
	var page []byte
	for _, name := range slices.Sorted(maps.Keys(x.projects)) {
		page = fmt.Appendf(page, "<a href=\"%s/\">%[1]s</a>\n", name)
	}
	sendIndex(w, r, "text/html", page)
}

func (x *pythonIndex) serveProject(w http.ResponseWriter, r *http.Request) {
	wheels := x.projects[pythonModule(r.PathValue("name"))]
	switch {
	case wheels == nil:
		http.NotFound(w, r)
	case !x.HTMLOnly && strings.Contains(r.Header.Get("Accept"), simpleJSON):
		sendIndex(w, r, simpleJSON, x.json(r.PathValue("name"), wheels))
	default:
		sendIndex(w, r, "text/html", x.html(wheels))
	}
}

func (x *pythonIndex) json(name string, wheels []wheel) []byte {
	var files []object
	var versions []string
	for _, w := range wheels {
		file := object{
			"filename": w.wheelName(), "url": x.filesURL + w.WheelPath(),
			"hashes": object{"sha256": w.digest}, "core-metadata": true,
		}
		if w.uploaded != "" {
			file["upload-time"] = w.uploaded
		}
		files, versions = append(files, file), append(versions, w.Version)
	}
	return encode(object{"meta": object{"api-version": "1.1"}, "name": name, "files": files, "versions": versions})
}

func (x *pythonIndex) html(wheels []wheel) []byte {
	page := []byte("<!DOCTYPE html>\n<html><body>\n")
	for _, w := range wheels {
		page = fmt.Appendf(page, `<a href="%s%s#sha256=%s" data-core-metadata="true"`, x.filesURL, w.WheelPath(), w.digest)
		if x.HTMLDates && w.uploaded != "" {
			page = fmt.Appendf(page, ` data-upload-time=%q`, w.uploaded)
		}
		page = fmt.Appendf(page, ">%s</a><br>\n", w.wheelName())
	}
	return append(page, "</body></html>\n"...)
}

func (x *pythonIndex) serveLegacy(w http.ResponseWriter, r *http.Request) {
	releases := object{}
	for _, wheel := range x.projects[pythonModule(r.PathValue("name"))] {
		releases[wheel.Version] = []object{{"filename": wheel.wheelName(), "upload_time_iso_8601": wheel.uploaded}}
	}
	sendIndex(w, r, "application/json", encode(object{"releases": releases}))
}

// Package display reads, cuts, escapes and lays out text, for a terminal or a line-based protocol.
package display

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Text escapes what a terminal would act on, so that text from a sandbox stays text.
func Text(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Table writes rows in aligned columns.
func Table(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Text(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// A ProfileSummary says what an agent can do with a profile: what is both permitted and possible.
type ProfileSummary struct {
	Name       string            `json:"name"`
	Default    bool              `json:"default"`
	Type       string            `json:"type"`
	Isolation  wire.Isolation    `json:"isolation"`
	Scope      wire.ScopeMode    `json:"scope"`
	Timeout    string            `json:"timeout"`
	Languages  []string          `json:"languages"`
	Ecosystems []string          `json:"ecosystems"`
	Limits     map[string]string `json:"limits"`
	// Credentials are the names of those that a session can set.
	Credentials []string `json:"credentials"`
	// Image is the profile's own, and Images holds the patterns of those that a request may name.
	Image        string   `json:"image,omitempty"`
	Images       []string `json:"images,omitempty"`
	WritableRoot bool     `json:"writable_root,omitempty"`
}

// Summarise describes profiles.
func Summarise(profiles []wire.Profile, defaultProfile string) []ProfileSummary {
	summaries := make([]ProfileSummary, len(profiles))
	for i, p := range profiles {
		languages, ecosystems := p.Capabilities.Languages, []string(nil)
		if p.Policy.Languages != nil {
			languages = *p.Policy.Languages
		}
		if p.Policy.PackageInstall != nil {
			ecosystems = p.Policy.PackageInstall.Ecosystems
		}
		summaries[i] = ProfileSummary{
			Name: p.Name, Default: p.Name == defaultProfile, Type: p.Type, Isolation: p.Capabilities.Isolation, Scope: p.Scope,
			Timeout: p.Policy.Timeout.Duration().String(), Limits: p.Limits,
			Languages: both(languages, p.Capabilities.Languages), Ecosystems: both(ecosystems, p.Capabilities.Ecosystems),
			Credentials: []string{}, Image: p.Capabilities.DefaultImage, WritableRoot: p.WritableRoot && p.Capabilities.WritableRoot,
		}
		if p.Capabilities.Images {
			summaries[i].Images = p.Images
		}
		if p.Capabilities.Brokered {
			summaries[i].Credentials = append(summaries[i].Credentials, p.Credentials...)
		}
	}
	return summaries
}

func (p ProfileSummary) imageSettings() (settings []string) {
	if p.Image != "" {
		settings = append(settings, "image="+p.Image)
	}
	if len(p.Images) > 0 {
		settings = append(settings, "images="+strings.Join(p.Images, ","))
	}
	if p.WritableRoot {
		settings = append(settings, "writable_root=true")
	}
	return settings
}

func both(permitted, possible []string) []string {
	return slices.DeleteFunc(append([]string{}, permitted...), func(name string) bool { return !slices.Contains(possible, name) })
}

// Profiles writes a table of profiles. It has a column for sessions' credentials only if there are any.
func Profiles(w io.Writer, profiles []wire.Profile, defaultProfile string) error {
	list := func(items []string) string { return cmp.Or(strings.Join(items, ","), "-") }
	rows := [][]string{{"PROFILE", "TYPE", "ISOLATION", "SCOPE", "TIMEOUT", "LANGUAGES", "INSTALLS", "CREDENTIALS", "LIMITS"}}
	summaries := Summarise(profiles, defaultProfile)
	for _, p := range summaries {
		var limits []string
		for _, key := range slices.Sorted(maps.Keys(p.Limits)) {
			limits = append(limits, key+"="+p.Limits[key])
		}
		limits = append(limits, p.imageSettings()...)
		if p.Default {
			p.Name += " *"
		}
		rows = append(rows, []string{
			p.Name, p.Type, string(p.Isolation), string(p.Scope), p.Timeout, list(p.Languages), list(p.Ecosystems), list(p.Credentials), strings.Join(limits, " "),
		})
	}
	if !slices.ContainsFunc(summaries, func(p ProfileSummary) bool { return len(p.Credentials) > 0 }) {
		column := slices.Index(rows[0], "CREDENTIALS")
		for i, row := range rows {
			rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return Table(w, rows)
}

// Bytes writes a size to two figures or so, in binary units.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

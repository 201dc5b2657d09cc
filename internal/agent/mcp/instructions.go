package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxInstructionBytes is where some hosts cut a server's instructions off.
	maxInstructionBytes = 2048
	maxProfileListBytes = 8 << 10
	// maxProfileBytes bounds one profile among others, since its hosts or images may be many.
	maxProfileBytes = 500
)

// The rule comes early, since some clients cut instructions short.
const guidance = `These tools run code in a sandbox, apart from the user's machine. The working folder is /workspace, unless an image has its own. Files are kept until the session is destroyed.

A denial of an install, a language or a host is the operator's policy. Do not work around it, as with another tool, command, mirror or profile. Do without, or tell the user what was denied.

A session runs one call at a time, in order. A job that takes over %v comes back pending: do not submit it again, but call check_sandbox_task. Long output loses its middle, so send it to a file and search that.`

// tips are given only where some profile can follow them.
var tips = []struct {
	needs func(*wire.Profile) bool
	text  string
}{
	{keepsShells, `Give run_command the context "main" to keep cd and export between calls.`},
	{runsInBackground, "Use start_background_job for servers and long builds."},
	{takesSnapshots, "Call snapshot_sandbox before a risky step."},
}

// instructions takes the fleet's offer, or the reason that there is none.
func (s *server) instructions(offered *offer, down error) string {
	text := fmt.Sprintf(guidance, s.Wait)
	if down != nil {
		reason, _, _ := strings.Cut(explain(down), "\n")
		return text + "\n\nThe sandbox service was out of reach when this server started (" + reason +
			"). The tools will work once it is back, and list_sandbox_sessions will then describe the profiles."
	}
	if len(offered.profiles) == 0 {
		return text + "\n\nNo profile is on offer, so nothing can run. " + noProfileAdvice
	}
	for _, tip := range tips {
		if offered.any(tip.needs) {
			text += " " + tip.text
		}
	}
	text += "\n\nProfiles:"
	return text + bullet + strings.Join(describeProfiles(offered, maxInstructionBytes-len(text)-lastLineBytes), bullet)
}

const (
	bullet = "\n- "
	// lastLineBytes is room for the line that stands for the profiles which are not described.
	lastLineBytes = 320
)

// describeProfiles gives a line for each profile that fits in room, the default first, and one line for the rest.
func describeProfiles(offered *offer, room int) []string {
	profiles := slices.Clone(offered.profiles)
	if i := slices.IndexFunc(profiles, func(p wire.Profile) bool { return p.Name == offered.defaultProfile }); i > 0 {
		profiles = slices.Concat(profiles[i:i+1], profiles[:i], profiles[i+1:])
	}
	lines, used := []string{}, 0
	for i := range profiles {
		line := strings.ReplaceAll(cut([]byte(describeProfile(&profiles[i], offered.defaultProfile)), maxProfileBytes), "\n", " ")
		used += len(bullet) + len(line)
		if used > room {
			return append(lines, nameProfiles(profiles[i:], room/6))
		}
		lines = append(lines, line)
	}
	return lines
}

// nameProfiles counts profiles, and gives as many of their names as fit in room.
func nameProfiles(profiles []wire.Profile, room int) string {
	var names []string
	for _, p := range profiles {
		room -= len(p.Name) + len(", ")
		if room < 0 {
			names = append(names, "...")
			break
		}
		names = append(names, p.Name)
	}
	return fmt.Sprintf("%d more, which list_sandbox_sessions describes if you pass one as profile: %s", len(profiles), strings.Join(names, ", "))
}

func summaryOf(p *wire.Profile) display.ProfileSummary {
	return display.Summarise([]wire.Profile{*p}, "")[0]
}

func describeProfile(p *wire.Profile, defaultProfile string) string {
	summary := summaryOf(p)
	list := func(items []string, otherwise string) string { return cmp.Or(strings.Join(items, ", "), otherwise) }
	var network []string
	limits := []string{"timeout=" + summary.Timeout}
	if p.Capabilities.Background && p.Policy.BackgroundTimeout > 0 {
		limits = append(limits, "background_timeout="+p.Policy.BackgroundTimeout.Duration().String())
	}
	for _, key := range slices.Sorted(maps.Keys(p.Limits)) {
		switch value := p.Limits[key]; {
		case key == string(wire.LimitNetwork) && value == "deny":
			network = append(network, "none")
		case strings.HasPrefix(key, "network_"):
			network = append(network, key+"="+value)
		case key != "timeout" && key != "background_timeout":
			limits = append(limits, key+"="+value)
		}
	}
	name := p.Name
	if name == defaultProfile {
		name += " (default)"
	}
	line := fmt.Sprintf("%s: languages: %s; installs: %s; network: %s; limits: %s; isolation: %s", name, list(summary.Languages, "none, commands only"),
		list(summary.Ecosystems, "denied"), list(network, "not restricted by the sandbox"), list(limits, ""), summary.Isolation)
	if summary.Image != "" {
		line += "; image: " + summary.Image
	}
	if takesImages(p) {
		line += "; images for a new session: " + strings.Join(summary.Images, ", ")
	}
	switch p.Scope {
	case wire.PerCall:
		line += "; each call has a new sandbox, so nothing is kept"
	case wire.PerRuntime:
		line += "; all sessions share one sandbox"
	case wire.PerSession:
	}
	return line
}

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

// The rule comes early, since some clients cut instructions short.
const guidance = `These tools run code in a sandbox, apart from the user's machine. Files in /workspace are kept until the session is destroyed, and Python keeps its variables between run_code calls.

A denial of an install, a language or a host is the operator's policy. Do not work around it, as with another tool, command, mirror or profile. Do without, or tell the user what was denied.

Leave out sandbox_session_id and profile unless you need another sandbox. A session runs one call at a time, in order. A job that takes over %v comes back pending: do not submit it again, but call check_sandbox_task. Use start_background_job for servers and long builds. Long output loses its middle, so send it to a file and search that.

`

// instructions takes the fleet's offer, or the reason that there is none.
func (s *server) instructions(offered *offer, down error) string {
	text := fmt.Sprintf(guidance, s.Wait)
	if down != nil {
		reason, _, _ := strings.Cut(explain(down), "\n")
		return text + "The sandbox service was out of reach when this server started (" + reason +
			"). The tools will work once it is back, and list_sandbox_sessions will then describe the profiles."
	}
	if len(offered.profiles) == 0 {
		return text + "No profile is on offer, so nothing can run. " + noProfileAdvice
	}
	return text + "Profiles:\n- " + strings.Join(describeProfiles(offered), "\n- ")
}

// describeProfiles gives a line for each.
func describeProfiles(offered *offer) []string {
	lines := []string{}
	for i, summary := range display.Summarise(offered.profiles, offered.defaultProfile) {
		lines = append(lines, describeProfile(&offered.profiles[i], summary))
	}
	return lines
}

func describeProfile(p *wire.Profile, summary display.ProfileSummary) string {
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
	if summary.Default {
		name += " (default)"
	}
	line := fmt.Sprintf("%s: languages: %s; installs: %s; network: %s; limits: %s; isolation: %s", name, list(summary.Languages, "none, commands only"),
		list(summary.Ecosystems, "denied"), list(network, "not restricted by the sandbox"), list(limits, ""), summary.Isolation)
	switch p.Scope {
	case wire.PerCall:
		line += "; each call has a new sandbox, so nothing is kept"
	case wire.PerRuntime:
		line += "; all sessions share one sandbox"
	case wire.PerSession:
	}
	return line
}

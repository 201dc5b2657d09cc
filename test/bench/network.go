package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// network shows what a network costs a sandbox that never uses it: beside one that has none, and beside the last release's.
func network(b *bench) {
	const allowlist = "profiles: {default: {type: local, policy: {network_egress: allowlist, network_allow: [bench.localhost]}}}\n"
	names := []string{"no network", "an allowed host", "an inspected host and a ca_file"}
	configs := []string{localProfile, allowlist, b.startRegistry().config}
	builds := []string{*bin}
	if *released != "" {
		builds = append(builds, must(filepath.Abs(*released)))
	}
	var subjects []*subject
	for _, build := range builds {
		for i, config := range configs {
			subjects = append(subjects, timed(names[i], b.startBatch(build, config).inNewSession))
		}
	}
	measure(60, subjects...)

	ours, theirs := subjects[:len(configs)], subjects[len(configs):]
	rows := [][]string{{"first command of a new session, with", "median", "to no network"}}
	for _, s := range ours {
		rows = append(rows, []string{s.name, fmt.Sprintf("%.2f ms", s.median()), fmt.Sprintf("%.2f", s.median()/ours[0].median())})
	}
	check(display.Table(os.Stdout, rows))
	for i, s := range theirs {
		atMost(fmt.Sprintf("with %s, to the release's %.2f ms", s.name, s.median()), ours[i].median()/s.median(), 1)
	}
}

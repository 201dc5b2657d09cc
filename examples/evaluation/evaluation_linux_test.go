package main

import (
	"fmt"
	"maps"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testbin"
	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestEvaluation_ScoresEachAttemptByItsOwnFiles(t *testing.T) {
	t.Parallel()
	testids.NeedRoot(t, "this test's writable root takes root")
	bin, err := testbin.Programs()
	if err != nil {
		t.Fatal(err)
	}
	registry := testimage.NewRegistry(t)
	base := registry.Push(t, "base:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
	fleet := providertest.NewFleet(t, bin, fmt.Sprintf("profiles: {default: {policy: {writable_root: true, images: [%q]}}}", registry.Host+"/*")).Client(t)

	scores, err := evaluation{fleet: fleet, task: "task", attempts: "attempts", base: base.Tagged, count: 32}.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]int{}
	for _, s := range scores {
		got[fmt.Sprint(s.attempt, " fails ", s.failed)]++
	}
	want := map[string]int{
		"breaks-it.sh fails [1900.sh 2000.sh 2023.sh 2024.sh]": 8,
		"changes-nothing.sh fails [1900.sh]":                   8,
		"forgets-2000.sh fails [2000.sh]":                      8,
		"mends-it.sh fails []":                                 8,
	}
	if !maps.Equal(got, want) {
		t.Errorf("scores = %v, want %v", got, want)
	}
	if left, err := fleet.Sessions(t.Context(), "", ""); err != nil || len(left) > 0 {
		t.Errorf("sessions = %v, %v; want none", left, err)
	}
}

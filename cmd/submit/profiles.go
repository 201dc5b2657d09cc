package main

import (
	"context"
	"os"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

type profilesCommand struct{ jsonFlag }

func (*profilesCommand) Run(a *app) error {
	fleet, err := a.connect()
	if err != nil {
		return err
	}
	profiles, defaultProfile, err := fleet.Profiles(context.Background())
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(display.Summarise(profiles, defaultProfile))
	}
	return display.Profiles(os.Stdout, profiles, defaultProfile)
}

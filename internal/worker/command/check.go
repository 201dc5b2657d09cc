package command

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type checkCommand struct {
	configFlag
	Print bool `xor:"output" help:"Print the configuration in effect, with its defaults."`
	Fleet bool `xor:"output" help:"Say which of the fleet's sandboxes it would restart, and which sessions it would strand."`
}

func (c *checkCommand) Run(p program) error {
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	o := nodeOptions(home)
	o.Log = zerolog.New(warningPrinter{}).Level(zerolog.WarnLevel)
	if c.Fleet {
		return p.checkImpact(path, o)
	}
	w, config, err := p.load(context.Background(), path, o)
	if err != nil {
		return err
	}
	if c.Print {
		_, err := os.Stdout.Write(config.YAML())
		return err
	}
	advert := w.Advert()
	fmt.Printf("%s is valid; protocol %d\n\n", cmp.Or(path, "the built-in configuration"), advert.Protocol)
	if err := display.Profiles(os.Stdout, advert.Profiles, advert.DefaultProfile); err != nil {
		return err
	}
	lacks := w.CheckWritableRoot(context.Background())
	for _, profile := range advert.Profiles {
		if lack, checked := lacks[profile.Name]; lack != nil {
			fmt.Printf("\nprofile %s: this host cannot give root inside a %s sandbox (writable_root): %s\n", profile.Name, profile.Type, display.Text(lack.Error()))
		} else if checked {
			fmt.Printf("\nprofile %s: this host can give root inside a %s sandbox (writable_root)\n", profile.Name, profile.Type)
		}
		if audience := profile.Audience; audience.FirstOnly {
			fmt.Printf("\nprofile %s: serves only the fleet's first tenant, unless `tenants` names others\n", profile.Name)
		} else if !audience.IsZero() {
			fmt.Printf("\nprofile %s: serves only the tenants %s\n", profile.Name, strings.Join(audience.Tenants, ", "))
		}
		if reach := describeReach(profile); reach != "" {
			fmt.Printf("\nprofile %s: %s\n", profile.Name, reach)
		}
		expansions, err := w.Expansions(context.Background(), profile.Name, func(progress string) { fmt.Fprintln(os.Stderr, display.Text(progress)) })
		if err != nil {
			return err
		}
		for _, entry := range slices.Sorted(maps.Keys(expansions)) {
			fmt.Printf("\nprofile %s: %s stands for %s\n", profile.Name, entry, display.Text(cmp.Or(strings.Join(expansions[entry], ", "), "no host")))
		}
	}
	return nil
}

// describeReach says which programs get the network that a profile has from the broker, if it has one.
func describeReach(p wire.Profile) string {
	switch mode := p.Limits[string(wire.LimitNetwork)]; {
	case !p.Capabilities.Brokered || mode == "" || mode == string(egress.Deny):
		return ""
	case p.Capabilities.Transparent:
		return "any program reaches the allowed hosts, in a sandbox that this release has started"
	}
	return "only programs that use HTTPS_PROXY or HTTP_PROXY reach the allowed hosts, since its sandboxes cannot redirect connections"
}

// warningPrinter turns the worker's log records into lines for a person.
type warningPrinter struct{}

func (warningPrinter) Write(record []byte) (int, error) {
	var fields struct{ Profile, Message string }
	if err := json.Unmarshal(record, &fields); err != nil {
		return 0, err
	}
	if fields.Profile != "" {
		fields.Message = "profile " + fields.Profile + ": " + fields.Message
	}
	fmt.Fprintln(os.Stderr, "warning:", fields.Message)
	return len(record), nil
}

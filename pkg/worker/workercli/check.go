package workercli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/display"
)

type checkCommand struct {
	configFlag
	Print bool `help:"Print the configuration in effect, with its defaults."`
}

func (c *checkCommand) Run(p program) error {
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	o := nodeOptions(home)
	o.Log = zerolog.New(warningPrinter{}).Level(zerolog.WarnLevel)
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
	return display.Profiles(os.Stdout, advert.Profiles, advert.DefaultProfile)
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

package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/worker/config"
)

type initCommand struct {
	Config string `placeholder:"FILE" help:"Where to write it; - for stdout. Default: where the worker looks for it."`
	Preset string `enum:"coding,analysis,tasks" default:"coding" help:"What the sandboxes are for: ${enum}."`
	Force  bool   `help:"Replace a file that is there."`
}

func (c *initCommand) Run() error {
	text, err := config.Preset(c.Preset)
	if err != nil {
		return err
	}
	path, err := statedir.Setting(c.Config, statedir.ConfigVariable)
	if err != nil {
		return err
	}
	switch path {
	case "-":
		_, err := os.Stdout.Write(text)
		return err
	case "":
		if path, err = statedir.DefaultConfig(); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	mode := os.O_EXCL
	if c.Force {
		mode = os.O_TRUNC
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|mode, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists; --force replaces it", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	fmt.Println("wrote", path)
	return nil
}

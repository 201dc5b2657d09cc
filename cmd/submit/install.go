package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/requirements"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type installCommand struct {
	sandboxFlags
	Ecosystem   string   `short:"e" placeholder:"NAME" help:"python (the default), node, go or cargo."`
	DryRun      bool     `help:"Give the guard's verdict, and install nothing."`
	Requirement []string `short:"r" sep:"none" placeholder:"FILE" help:"Install the Python packages in a local requirements file; - is stdin. Repeatable."`
	Specs       []string `arg:"" optional:"" name:"spec" help:"After --: packages of the ecosystem's registry, with or without versions."`
}

func (c *installCommand) Run(a *app) error {
	listed, err := c.readFiles()
	if err != nil {
		return err
	}
	specs, conditions := c.Specs, make([]wire.Condition, len(c.Specs))
	for _, requirement := range listed {
		specs, conditions = append(specs, requirement.Spec), append(conditions, requirement.Condition)
	}
	action := client.Install
	if c.DryRun {
		action = client.CheckInstall
	}
	if err := a.do(action(c.Ecosystem, specs...).WithConditions(conditions...), c.options()); err != nil || a.json {
		return err
	}
	for i, requirement := range listed {
		if index := fmt.Sprintf("packages[%d]", len(c.Specs)+i); a.failure != nil && strings.Contains(a.failure.Message, index) {
			say(index + " is at " + requirement.Place)
		}
	}
	if c.DryRun && !c.Detach && a.status == 0 {
		fmt.Println("allowed")
	}
	return nil
}

func (c *installCommand) readFiles() ([]requirements.Requirement, error) {
	switch {
	case len(c.Requirement)+len(c.Specs) == 0:
		return nil, errors.New("name the packages after --, or a requirements file with -r FILE")
	case len(c.Requirement) > 0 && c.Ecosystem != "" && !strings.EqualFold(c.Ecosystem, wire.EcosystemPython):
		return nil, errors.New("-r reads pip's requirements files, so it is only for python")
	}
	listed, err := requirements.Read(os.Stdin, c.Requirement...)
	if err == nil && len(listed)+len(c.Specs) == 0 {
		return nil, errors.New("the requirements file names no package")
	}
	return listed, err
}

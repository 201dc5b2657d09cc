package cli

import (
	"encoding/json"
	"os"

	"github.com/alecthomas/kong"
)

// Parse wraps the real one, which the overlay renames. With $DOCS_PARSE_ONLY it exits
// where that would let a command run, and for the one argument "?" prints each command's flags.
func Parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	if os.Getenv("DOCS_PARSE_ONLY") == "" {
		return realParse(parser, args)
	}
	if len(args) == 1 && args[0] == "?" {
		flags := map[string][]string{}
		describe(parser.Model.Node, parser.Model.Name, flags)
		_ = json.NewEncoder(os.Stdout).Encode(flags)
	} else if _, err := realParse(parser, args); err != nil {
		return nil, err
	}
	os.Exit(0)
	return nil, nil
}

func describe(node *kong.Node, name string, flags map[string][]string) {
	for _, group := range node.AllFlags(true) {
		for _, flag := range group {
			if flags[name] = append(flags[name], "--"+flag.Name); flag.Short != 0 {
				flags[name] = append(flags[name], "-"+string(flag.Short))
			}
		}
	}
	for _, child := range node.Children {
		describe(child, name+" "+child.Name, flags)
	}
}

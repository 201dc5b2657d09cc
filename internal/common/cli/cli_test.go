package cli_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/cli"
)

func TestParse_RefusesAnEmptyFlag(t *testing.T) {
	for line, want := range map[string]string{
		"run|--user|ann|--profile|a,b|word": "",
		"run|":                              "", // an argument may be empty
		"run|--user|":                       "--user is empty",
		"run|--user=":                       "--user is empty",
		"run|--profile|":                    "--profile is empty",
		"run|--profile|a,,b":                "--profile is empty",
	} {
		var commands struct {
			Run struct {
				User    string
				Profile []string
				Word    string `arg:"" optional:""`
			} `cmd:""`
		}
		_, err := cli.Parse(cli.New(&commands, "tool", ""), strings.Split(line, "|"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want %q", line, err, want)
		}
	}
}

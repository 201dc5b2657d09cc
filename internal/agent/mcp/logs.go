package mcp

import (
	"context"
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type logsArgs struct {
	taskArgs
	Stdout int64   `json:"stdout_offset,omitempty" jsonschema:"The byte of stdout to start at. The default is 0."`
	Stderr int64   `json:"stderr_offset,omitempty" jsonschema:"The byte of stderr to start at. The default is 0."`
	Wait   float64 `json:"wait_seconds,omitempty"  jsonschema:"If there is nothing new, wait up to this long for output or for the job's end. The default is 0."`
}

type logs struct {
	outcome
	StdoutOffset int64 `json:"stdout_offset" jsonschema:"Where the next read of stdout should start."`
	StderrOffset int64 `json:"stderr_offset" jsonschema:"Where the next read of stderr should start."`
}

func (l logs) present() *sdk.CallToolResult {
	result := l.outcome.present()
	next := fmt.Sprintf("Read on from stdout_offset %d and stderr_offset %d.", l.StdoutOffset, l.StderrOffset)
	result.Content = append(result.Content, &sdk.TextContent{Text: next})
	return result
}

func readOutput(ctx context.Context, c *call, in logsArgs) (logs, error) {
	task, err := c.task(ctx, in.taskArgs)
	if err != nil {
		return logs{}, err
	}
	wait, err := seconds("wait_seconds", in.Wait)
	if err != nil {
		return logs{}, err
	}
	from := wire.Offsets{Stdout: in.Stdout, Stderr: in.Stderr}
	result, err := api.Logs(ctx, task, from, c.began.Add(min(wait, c.Wait)))
	if err != nil {
		return logs{}, err
	}
	return newLogs(result, from), nil
}

func newLogs(r *client.Result, from wire.Offsets) logs {
	stream := func(data []byte, dropped, from int64) (text string, omitted, next int64) {
		if r.Status == wire.StatusPending {
			data = display.TrimSplitCode(display.TrimSplitEnd(data)) // the next read gets it whole
		}
		shown := outputExcerpt(data, dropped, maxStreamBytes)
		return shown.text(fmt.Sprintf(", from offset %d", from+int64(shown.gapAt))), shown.omitted, from + int64(len(data)) + dropped
	}
	l := logs{outcome: newOutcome(r)}
	l.ifPending = "The job has not ended."
	l.Stdout, l.StdoutDropped, l.StdoutOffset = stream(r.Stdout, r.StdoutDropped, from.Stdout)
	l.Stderr, l.StderrDropped, l.StderrOffset = stream(r.Stderr, r.StderrDropped, from.Stderr)
	return l
}

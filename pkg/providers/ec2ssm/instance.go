package ec2ssm

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"github.com/aws/smithy-go"
	"github.com/cenkalti/backoff/v7"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// deliverySeconds is the shortest deadline for starting that SSM takes.
	deliverySeconds = 30
	// minExecutionSeconds is the shortest limit that the agent does not turn into an hour.
	minExecutionSeconds = 5

	firstPoll, slowestPoll = 50 * time.Millisecond, time.Second
	cancelTimeout          = time.Second
)

// An instance is a remote.Machine.
type instance struct {
	id  string
	ssm *ssm.Client
}

func (i *instance) send(ctx context.Context, script string, limit time.Duration) (commandID *string, err error) {
	sent, err := i.ssm.SendCommand(ctx, &ssm.SendCommandInput{
		DocumentName: aws.String("AWS-RunShellScript"), InstanceIds: []string{i.id},
		Comment: aws.String("sandyard"), TimeoutSeconds: aws.Int32(deliverySeconds),
		Parameters: map[string][]string{
			"commands":         {script},
			"executionTimeout": {strconv.Itoa(max(minExecutionSeconds, remote.Ceil(limit, time.Second)))},
		},
	})
	if err != nil {
		return nil, classify(fmt.Errorf("send a command to %s: %w", i.id, err))
	}
	if sent.Command == nil {
		return nil, errors.New("SSM accepted a command and did not name it")
	}
	return sent.Command.CommandId, nil
}

// Exec relies on ctx to end the wait for an instance that is offline.
func (i *instance) Exec(ctx context.Context, script string, limit time.Duration) ([]byte, error) {
	id, err := i.send(ctx, script, limit)
	if err != nil {
		return nil, err
	}
	pending := true
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPoll, MaxInterval: slowestPoll, Multiplier: 1.5}
	for poll.Sleep(ctx, pauses.NextBackOff()) == nil {
		var got *ssm.GetCommandInvocationOutput
		err := remote.Retry(ctx, func() (err error) {
			got, err = i.ssm.GetCommandInvocation(ctx, &ssm.GetCommandInvocationInput{CommandId: id, InstanceId: &i.id})
			return classify(err)
		})
		if _, early := errors.AsType[*types.InvocationDoesNotExist](err); early || ctx.Err() != nil {
			continue
		} else if err != nil {
			return nil, err
		}
		switch got.Status { //nolint:exhaustive // any other is not final
		case types.CommandInvocationStatusSuccess, types.CommandInvocationStatusFailed:
			if got.ResponseCode >= 0 {
				return []byte(aws.ToString(got.StandardOutputContent) + aws.ToString(got.StandardErrorContent)), nil
			}
			fallthrough
		case types.CommandInvocationStatusTimedOut, types.CommandInvocationStatusCancelled:
			return nil, fmt.Errorf("the command for %s ended as %.40q", i.id, aws.ToString(got.StatusDetails))
		default:
			pending = got.Status != types.CommandInvocationStatusInProgress
		}
	}
	if pending {
		i.withdraw(ctx, id)
	}
	return nil, context.Cause(ctx)
}

// withdraw does its best to keep a job that has been given up from starting late.
func (i *instance) withdraw(ctx context.Context, id *string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	_, _ = i.ssm.CancelCommand(ctx, &ssm.CancelCommandInput{CommandId: id, InstanceIds: []string{i.id}})
}

// classify tells IAM's refusals, and transient errors, from the rest.
func classify(err error) error {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && (refusal.ErrorCode() == "AccessDenied" || refusal.ErrorCode() == "AccessDeniedException") {
		return wire.Errorf(wire.CodePermissionDenied, "AWS refused: %.400s", refusal.ErrorMessage())
	}
	if err != nil && retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool() {
		return &remote.TransientError{Err: err}
	}
	return err
}

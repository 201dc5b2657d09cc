package ec2ssm

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const userMark = "{user}"

// iamName is what a role's session may be called. It has no slash or colon, with which a user could choose another role.
var iamName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

// roleOf names the role's session after the user, who then shows in CloudTrail.
func (p *provider) roleOf(user string) (aws.CredentialsProvider, error) {
	if !iamName.MatchString(user) {
		return nil, wire.Errorf(wire.CodePermissionDenied, "the user %.80q has no role: AWS takes names of 2 to 64 letters, digits and _+=,.@-", user)
	}
	arn := strings.ReplaceAll(p.config.RoleARN, userMark, user)
	return stscreds.NewAssumeRoleProvider(sts.NewFromConfig(p.aws), arn, func(o *stscreds.AssumeRoleOptions) { o.RoleSessionName = user }), nil
}

// Authorize assumes the role afresh, and sends a command that does nothing: IAM has no other way to be asked.
func (p *provider) Authorize(ctx context.Context, ref providers.Ref, op wire.Op) error {
	user := ""
	if ref.As != nil {
		user = ref.As.User
	}
	machine, err := p.instanceAs(user)
	if err != nil {
		return err
	}
	return remote.Retry(ctx, func() (err error) {
		if op == wire.OpDestroy { // it touches nothing, and must work once the instance has gone
			_, err = machine.ssm.Options().Credentials.Retrieve(ctx)
			return classify(err)
		}
		_, err = machine.send(ctx, "true", time.Second)
		return err
	})
}

// Package ec2ssm runs commands on an instance that is someone else's, through
// AWS Systems Manager's Run Command. It isolates nothing, and never starts,
// kills, stops or removes anything.
package ec2ssm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type config struct {
	// Empty leaves these three to the SDK's variables and files.
	Region     string `yaml:"region"`
	AWSProfile string `yaml:"aws_profile"`
	Endpoint   string `yaml:"endpoint"`
	// RoleARN is for identity.mode: user, whose name replaces userMark in it.
	RoleARN string `yaml:"role_arn"`
	// Workspace is where all commands start. Empty gives each session a folder.
	Workspace string `yaml:"workspace"`
}

type provider struct {
	settings providers.Settings
	config   config
	aws      aws.Config
}

// New is the providers.Factory of the type ec2_ssm.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	p := &provider{settings: settings}
	if err := settings.Decode(&p.config); err != nil {
		return nil, err
	}
	switch {
	case settings.Profile == "": // only to let go of the sessions of a profile that has been removed
		return p, nil
	case settings.AttachTo == "":
		return nil, errors.New("it only attaches: set environment: attached, and attach_to to an instance's id")
	case settings.Impersonate != (p.config.RoleARN != ""):
		return nil, errors.New("identity.mode: user and role_arn go together; " + userMark + " in the ARN stands for the user's name")
	}

	var err error
	p.aws, err = awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(p.config.Region), awsconfig.WithSharedConfigProfile(p.config.AWSProfile))
	if err != nil {
		return nil, fmt.Errorf("load the AWS settings: %w", err)
	}
	if p.aws.Region == "" {
		return nil, errors.New("set region, or $AWS_REGION")
	}
	if p.config.Endpoint != "" {
		if _, err := hosted.BaseURL("endpoint", p.config.Endpoint); err != nil {
			return nil, err
		}
		p.aws.BaseEndpoint = &p.config.Endpoint
	}
	if _, err := p.aws.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("find AWS credentials: %w", err)
	}
	p.aws.Retryer = func() aws.Retryer { return aws.NopRetryer{} } // package remote decides what is sent again
	return p, nil
}

func (p *provider) Capabilities() wire.Capabilities {
	can := remote.Capabilities(p.settings, true)
	can.Isolation = wire.IsolationNone
	return can
}

// Open keeps in the handle the name of the session's folder, and then the
// user, as whom a later worker collects the session's job.
func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	name, user, _ := strings.Cut(string(ref.Handle), ":")
	if ref.As != nil {
		user = ref.As.User
	}
	if p.settings.AttachTo == "" || ref.Existing && (name == "" || p.settings.Impersonate && user == "") {
		return nil, providers.ErrGone
	}
	name = cmp.Or(name, rand.Text())
	machine, err := p.instanceAs(user)
	if err != nil {
		return nil, err
	}
	root := path.Join(".sandyard", name)
	sandbox, err := remote.Attach(ctx, machine, remote.Options{
		Settings: p.settings, Handle: providers.Handle(name + ":" + user), Generation: ref.Generation, Existing: ref.Existing,
		Root: root, Workspace: cmp.Or(p.config.Workspace, path.Join(root, "workspace")), Narrow: true, Attached: true,
	})
	if err != nil {
		return nil, err
	}
	return sandbox, nil
}

// instanceAs never falls back on the worker's own rights.
func (p *provider) instanceAs(user string) (*instance, error) {
	settings := p.aws.Copy()
	if p.settings.Impersonate {
		role, err := p.roleOf(user)
		if err != nil {
			return nil, err
		}
		settings.Credentials = aws.NewCredentialsCache(role)
	}
	return &instance{id: p.settings.AttachTo, ssm: ssm.NewFromConfig(settings)}, nil
}

func (*provider) Stop(context.Context, providers.Handle) error      { return nil }
func (*provider) Destroy(context.Context, providers.Handle) error   { return nil }
func (*provider) List(context.Context) ([]providers.Listing, error) { return nil, nil }

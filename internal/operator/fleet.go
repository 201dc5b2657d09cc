// Package operator does what yardctl offers: it sets up a fleet, and then manages
// its tenants, keys, workers and sessions.
package operator

import (
	"context"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// setUpTimeout outlasts an election among the NATS servers.
const setUpTimeout = 15 * time.Second

// A Fleet is an operator's connection.
type Fleet struct {
	identity *creds.Credentials
	issuer   *authority.Issuer // nil for a read-only operator
	conn     *queue.Conn
	// local says that it is the local fleet.
	local bool
}

// Connect is Dial, and then sets up what the fleet lacks: its streams, and the revocations in its NATS accounts.
func Connect(ctx context.Context, path string, say func(line string)) (*Fleet, error) {
	f, err := Dial(ctx, path, say)
	if err != nil {
		return nil, err
	}
	return f.setUp(ctx, say)
}

// Look is Connect for a caller who will change nothing. It takes a read-only operator's credentials too.
func Look(ctx context.Context, path string, say func(line string)) (*Fleet, error) {
	f, err := dialAny(ctx, path, say)
	switch {
	case err != nil:
		return nil, err
	case f.issuer != nil:
		return f.setUp(ctx, say)
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := f.conn.Revocations().Read(ctx); err != nil {
		f.Close()
		return nil, fmt.Errorf("JetStream does not answer; most of the NATS servers must be up: %w", err)
	}
	return f, nil
}

// setUp closes f if it fails.
func (f *Fleet) setUp(ctx context.Context, say func(line string)) (*Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	if err := f.conn.Bootstrap(ctx, queue.Retention{}); err != nil {
		defer f.Close()
		if unfit := f.conn.Servers().Check(context.WithoutCancel(ctx)); unfit != nil {
			return nil, unfit
		}
		for _, fault := range f.conn.Servers().Faults(context.WithoutCancel(ctx)) {
			err = fmt.Errorf("%w; %s", err, fault)
		}
		return nil, fmt.Errorf("JetStream does not answer; most of the NATS servers must be up: %w", err)
	}
	if err := f.conn.Revocations().Read(ctx); err != nil {
		f.Close()
		return nil, err
	}
	if err := f.conn.Directory().MendAccounts(ctx, func(tenant string) error { return f.accounts().mend(ctx, tenant) }); err != nil && say != nil {
		say("warning: a revoked key can still connect and read results: " + err.Error())
	}
	return f, nil
}

// Dial changes nothing in the fleet. It uses the credentials at path, else those that the environment names,
// else the local fleet's. It starts that if need be, and tells say so.
func Dial(ctx context.Context, path string, say func(line string)) (*Fleet, error) {
	f, err := dialAny(ctx, path, say)
	if err == nil && f.issuer == nil {
		f.Close()
		return nil, queue.ErrReadOnly
	}
	return f, err
}

func dialAny(ctx context.Context, path string, say func(line string)) (_ *Fleet, err error) {
	var options queue.DialOptions
	if path, err = statedir.Setting(path, creds.Variable); err != nil {
		return nil, err
	}
	if path == "" {
		home, err := statedir.Home("")
		if err != nil {
			return nil, err
		}
		local := localfleet.Launcher{Fleet: localfleet.Fleet{Home: home}, Say: say}
		if err := local.Ensure(ctx); err != nil {
			return nil, err
		}
		path, options.Dial = local.OperatorCredentials(), local.Dial
	}

	if options.Credentials, err = creds.Load(path, wire.RoleOperator, wire.RoleReader); err != nil {
		return nil, err
	}
	return dial(options)
}

func dial(options queue.DialOptions) (f *Fleet, err error) {
	f = &Fleet{identity: options.Credentials, local: options.Dial != nil}
	if f.identity.Role == wire.RoleOperator {
		if f.issuer, err = authority.NewIssuer(f.identity); err != nil {
			return nil, err
		}
	}
	if f.conn, err = queue.Dial(options); err != nil {
		return nil, err
	}
	return f, nil
}

// Close disconnects.
func (f *Fleet) Close() { f.conn.Close() }

func (f *Fleet) accounts() accounts { return accounts{f} }

// Approvals returns its extensions' questions.
func (f *Fleet) Approvals() Approvals { return Approvals{f} }

// Jobs returns its jobs.
func (f *Fleet) Jobs() Jobs { return Jobs{f} }

// Keys returns its agents' keys.
func (f *Fleet) Keys() Keys { return Keys{f} }

// Members returns the keys of its workers and operators.
func (f *Fleet) Members() Members { return Members{f} }

// Revocations returns the means to revoke those.
func (f *Fleet) Revocations() Revocations { return Revocations{f} }

// Sessions returns its sessions.
func (f *Fleet) Sessions() Sessions { return Sessions{f} }

// Snapshots returns its snapshots.
func (f *Fleet) Snapshots() Snapshots { return Snapshots{f} }

// Tenants returns its tenants.
func (f *Fleet) Tenants() Tenants { return Tenants{f} }

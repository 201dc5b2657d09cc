// Package creds reads and writes the one file that holds all that an agent, a
// worker or an operator needs to join a fleet.
package creds

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Variable names the environment variable that holds the file's path.
const Variable = "SANDYARD_CREDS"

// Format is the version of the file that this build reads and writes.
const Format = 1

// A File is the stored form of Credentials. Unknown fields are ignored.
type File struct {
	Format int       `json:"format"`
	Role   wire.Role `json:"role"`
	Servers
	NATSJWT     string `json:"nats_jwt"`
	NATSSeed    string `json:"nats_seed"`
	SigningSeed []byte `json:"signing_seed"`
	KeyRecord   []byte `json:"key_record"`
	RootKey     []byte `json:"root_key"`
	// FleetSecret is the same for all of a fleet's workers, and only theirs. Sandboxes' CAs and the sealing key derive from it.
	FleetSecret []byte `json:"fleet_secret,omitempty"`
	// LaterSecrets are the generations after it, in order. Each was made when a worker that knew the one before had been revoked.
	LaterSecrets [][]byte `json:"later_secrets,omitempty"`
	// Revoked holds the sealed revocations of workers and operators that were known when the file was made.
	Revoked [][]byte `json:"revoked,omitempty"`
	// Bootstrap holds the tenants and keys that the fleet started with, for a worker or operator to store.
	Bootstrap []byte `json:"founding,omitempty"`
	// AccountKeys let an operator sign NATS accounts.
	AccountKeys *AccountKeys `json:"account_keys,omitempty"`
	// AccountsSecret is what an operator of the first release has instead. All NATS keys derive from it.
	AccountsSecret []byte `json:"accounts_secret,omitempty"`
}

// AccountKeys get nobody into the fleet's accounts once their operator is revoked.
type AccountKeys struct {
	// SignerSeed signs accounts, which only a connected operator can push.
	SignerSeed string `json:"signer_seed"`
	// GrantorSeed is that of the operator's wire.KeyRecord.NATSGrantor.
	GrantorSeed string `json:"grantor_seed"`
	// System and Fleet are the public keys of those accounts.
	System string `json:"system"`
	Fleet  string `json:"fleet"`
	// SystemGrants holds, by subject, the tokens with which the fleet's account imports from the system's.
	SystemGrants map[string]string `json:"system_grants"`
	BackupKey    []byte            `json:"backup_key"`
}

// Servers says where a fleet's NATS is.
type Servers struct {
	URLs []string `json:"urls"`
	// TLSCA is PEM. If it is set, TLS is required and only these roots are trusted.
	TLSCA string `json:"tls_ca,omitempty"`
}

// Credentials are a File that has been checked.
type Credentials struct {
	File
	Signer wire.Signer
	Record *wire.KeyRecord
	Trust  *wire.Trust
}

// Load reads the credentials at path, which must be for one of the roles.
func Load(path string, roles ...wire.Role) (*Credentials, error) {
	data, err := statedir.ReadSmall(path)
	if err != nil {
		return nil, fmt.Errorf("read credentials: %w", err)
	}
	return Parse(path, data, roles...)
}

// Parse is Load for a file that has been read.
func Parse(path string, data []byte, roles ...wire.Role) (*Credentials, error) {
	var f File
	if json.Unmarshal(data, &f) != nil { // the parser's error could quote a secret
		return nil, fmt.Errorf("%s is not a Sandyard credentials file", path)
	}
	c, err := f.Open(roles[max(slices.Index(roles, f.Role), 0)])
	if err != nil {
		return nil, fmt.Errorf("credentials %s: %w", path, err)
	}
	return c, nil
}

// Open checks that the parts of f belong together.
func (f *File) Open(role wire.Role) (*Credentials, error) {
	switch {
	case f.Format != Format:
		return nil, fmt.Errorf("the format is %d, and this build reads %d", f.Format, Format)
	case f.Role != role:
		return nil, fmt.Errorf("they are for the role %.20q, and this program needs %q", f.Role, role)
	case len(f.URLs) == 0, len(f.RootKey) != len(wire.PublicKey{}):
		return nil, errors.New("urls or root_key is missing")
	case role == wire.RoleWorker && len(f.FleetSecret) == 0:
		return nil, errors.New("fleet_secret is missing; `yardctl init --root-secret` writes the file again")
	}
	key, err := wire.KeyFromSeed(f.SigningSeed)
	if err != nil {
		return nil, err
	}
	trust := wire.NewTrust(wire.PublicKey(f.RootKey))
	record, err := trust.OpenKeyRecord(f.KeyRecord, role)
	if err != nil {
		return nil, err
	}
	if len(f.LaterSecrets) != record.SecretGeneration {
		return nil, fmt.Errorf("later_secrets has %d entries, and the key was issued with %d; `yardctl workers add` makes a new file", len(f.LaterSecrets), record.SecretGeneration)
	}
	if record.Key != key.Public() {
		return nil, errors.New("key_record is for another key than signing_seed")
	}
	for _, sealed := range f.Revoked {
		trust.Hear(sealed)
	}
	return &Credentials{File: *f, Signer: wire.Signer{Key: key, Record: f.KeyRecord}, Record: record, Trust: trust}, nil
}

// JSON returns the content of the file.
func (f *File) JSON() []byte {
	data, _ := json.MarshalIndent(f, "", "  ") // nothing in a File can fail to encode
	return append(data, '\n')
}

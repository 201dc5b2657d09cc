package authority

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// DefaultPool names the workers' key of a fleet that was given no name for one.
const DefaultPool = "default"

// A Charter says what a fleet starts with. It names at least one operator.
type Charter struct {
	Servers            creds.Servers
	Workers, Operators []string
	Tenants            []queue.Tenant
	Agents             []wire.KeyRecord
	// Local says that the root secret lies beside the fleet, and fills in the first release's records. Its operator needs no accounts_secret.
	Local bool
	// Shared is the sealed revocation of the workers' shared key, if there is a later one than SharedRecord.
	Shared []byte
}

// Members are the credentials of a Charter, in its order.
type Members struct {
	Workers, Operators, Agents []*creds.File
	// Preload lets them in.
	Preload Preload
}

// CheckMemberName refuses what cannot name a new key of a worker or an operator.
func CheckMemberName(role wire.Role, name string) error {
	if role == wire.RoleWorker && strings.EqualFold(name, wire.SharedWorkerName) {
		return fmt.Errorf("the name %q is kept for the key that the first release's workers share; choose another", wire.SharedWorkerName)
	}
	return queue.CheckName(name)
}

// Bootstrap issues a fleet's first credentials, with the same keys each time. No
// server need be running: the first worker or operator to connect stores the tenants and the keys.
func (a *Authority) Bootstrap(c Charter) (*Members, error) {
	if len(c.Operators) == 0 {
		return nil, errors.New("a fleet needs an operator")
	}
	if len(c.Workers)+len(c.Operators) > maxFirstMembers {
		return nil, fmt.Errorf("a fleet starts with at most %d workers' and operators' keys; `yardctl workers add` makes more", maxFirstMembers)
	}
	var m Members
	var err error
	if m.Workers, err = a.firstMembers(wire.RoleWorker, c.Workers, c); err != nil {
		return nil, err
	}
	if m.Operators, err = a.firstMembers(wire.RoleOperator, c.Operators, c); err != nil {
		return nil, err
	}
	issuer := a.nats().issuer(must(m.Operators[0].Open(wire.RoleOperator)))
	shared := a.SharedRecord()
	seed, records := queue.Seed{Tenants: c.Tenants, Members: [][]byte{a.Seal(shared)}}, []*wire.KeyRecord{&shared}
	if c.Shared != nil {
		seed.Members[0] = c.Shared
	}
	for _, record := range c.Agents {
		file, err := a.IssueAgent(issuer, a.derivedKey("agent/"+record.Tenant+"/"+record.Name), record)
		if err != nil {
			return nil, err
		}
		m.Agents, seed.Keys = append(m.Agents, file), append(seed.Keys, file.KeyRecord)
	}
	members := slices.Concat(m.Workers, m.Operators)
	for _, file := range members {
		seed.Members, records = append(seed.Members, file.KeyRecord), append(records, must(file.Open(file.Role)).Record)
	}
	for _, file := range members {
		file.Bootstrap = wire.Marshal(seed)
	}
	m.Preload, err = a.preload(issuer, records, c.Tenants)
	return &m, err
}

// maxFirstMembers keeps credentials files small: each has the records of all.
const maxFirstMembers = 100

func (a *Authority) firstMembers(role wire.Role, names []string, c Charter) ([]*creds.File, error) {
	files := make([]*creds.File, len(names))
	for i, name := range names {
		err := CheckMemberName(role, name)
		switch {
		case err != nil:
		case role == wire.RoleOperator && c.Local: // the same key in each release, and a record that replaces the first one's
			files[i], err = a.Issue(a.releasedKey(role, name), wire.KeyRecord{Role: role, Name: name, Version: 2}, c.Servers)
		case role == wire.RoleOperator && a.HasSharedKey():
			files[i], err = a.IssueReleased(role, name, c.Servers)
		default:
			files[i], err = a.Issue(a.MemberKey(role, name, 0), wire.KeyRecord{Role: role, Name: name}, c.Servers)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// BeforeAll is when the shared key ended in a fleet that never had it.
const BeforeAll wire.Instant = 1

// SharedRecord returns the record that the workers' shared key starts with: a revocation, unless the fleet HasSharedKey.
func (a *Authority) SharedRecord() wire.KeyRecord {
	r := a.ReleasedRecord(wire.RoleWorker, wire.SharedWorkerName)
	r.Version++ // that of the first release does not name its NATS user
	if !a.HasSharedKey() {
		r.Revoked, r.Ended = true, BeforeAll
	}
	return a.Describe(r)
}

func (a *Authority) preload(issuer *Issuer, members []*wire.KeyRecord, tenants []queue.Tenant) (Preload, error) {
	system, fleet, err := issuer.Own(members)
	accounts := []Account{system, fleet}
	for _, t := range tenants {
		more, failure := issuer.Tenant(t.Name, nil)
		accounts, err = append(accounts, more...), errors.Join(err, failure)
	}
	p := a.nats().preload()
	for _, account := range accounts {
		p.Accounts = append(p.Accounts, issuer.backdate(account))
	}
	return p, err
}

package authority

import (
	"errors"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Charter says what a fleet starts with. It names at least one operator.
type Charter struct {
	Servers   creds.Servers
	Operators []string
	Tenants   []queue.Tenant
	Agents    []wire.KeyRecord
}

// Members are the credentials of a Charter, in its order.
type Members struct {
	Worker            *creds.File
	Operators, Agents []*creds.File
}

// Bootstrap issues a fleet's first credentials, with the same keys each time. No
// server need be running: the first worker or operator to connect stores the tenants and the agents' keys.
func (a *Authority) Bootstrap(c Charter) (*Members, error) {
	if len(c.Operators) == 0 {
		return nil, errors.New("a fleet needs an operator")
	}
	var m Members
	for _, name := range c.Operators {
		file, err := a.Issue(a.derivedKey("operator/"+name), wire.KeyRecord{Role: wire.RoleOperator, Name: name}, c.Servers)
		if err != nil {
			return nil, err
		}
		m.Operators = append(m.Operators, file)
	}
	issuer := must(NewIssuer(must(m.Operators[0].Open(wire.RoleOperator))))
	seed := queue.Seed{Tenants: c.Tenants}
	for _, record := range c.Agents {
		file, err := issuer.Issue(a.derivedKey("agent/"+record.Tenant+"/"+record.Name), record)
		if err != nil {
			return nil, err
		}
		m.Agents, seed.Keys = append(m.Agents, file), append(seed.Keys, file.KeyRecord)
	}
	m.Worker = must(a.Issue(a.derivedKey("worker"), wire.KeyRecord{Role: wire.RoleWorker, Name: "worker"}, c.Servers))
	for _, file := range append(m.Operators, m.Worker) {
		file.Bootstrap = wire.Marshal(seed)
	}
	return &m, nil
}

package snapshot

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const Grace, PageSize = grace, pageSize

type Index = index

func (s *Service) SetClock(now func() wire.Instant)   { s.now = now }
func (s *Service) SetMaxSnapshots(most int)           { s.maxSnapshots = most }
func (s *Service) SetRenewEvery(period time.Duration) { s.renewEvery = period }
func (s *Service) WrapIndex(wrap func(Index) Index)   { s.index = wrap(s.index) }

package schedule

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestDeadline_OnlyTheDefaultOutlastsALongPull(t *testing.T) {
	t.Parallel()
	for _, isDefault := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			rule := admission.Deadline{Issued: time.Now(), Signed: time.Now().Add(wire.DefaultStartDeadline), Movable: isDefault}
			d, expired := &Deadline{rule: rule, at: rule.Signed}, make(chan *wire.Error, 1)
			d.watch(false, func() {}, func(why *wire.Error) { expired <- why })
			defer d.unwatch()
			d.BeginTurn(time.Now())
			d.Suspend()
			time.Sleep(time.Hour)
			d.BeginTurn(time.Now())
			if refusal := d.Check(time.Now()); (refusal == nil) != isDefault || (len(expired) == 0) != isDefault {
				t.Errorf("with the default %v, an hour's pull ends with %v", isDefault, refusal)
			}
			time.Sleep(wire.DefaultStartDeadline + time.Second)
			if len(expired) == 0 {
				t.Error("the deadline goes on moving after the pull")
			}
		})
	}
}

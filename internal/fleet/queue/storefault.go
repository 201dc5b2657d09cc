package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// A StoreFault is a NATS server that has stopped storing, as after its disk was full. Only a restart ends that.
type StoreFault struct{ Server, Cause string }

// Faults asks every server that answers soon. It leaves out what passes by itself, such as a replica that lags.
func (s Servers) Faults(ctx context.Context) (faults []StoreFault) {
	answers := 0
	s.conn.gather(ctx, subjectHealth, []byte(`{"details":true}`), time.Second, func(m *nats.Msg) bool {
		var reply struct {
			Server struct{ Name string }
			Data   struct{ Errors []struct{ Error string } }
		}
		_ = json.Unmarshal(m.Data, &reply) // one that cannot be read names no fault
		for _, e := range reply.Data.Errors {
			if _, cause, found := strings.Cut(e.Error, "write error: "); found {
				faults = append(faults, StoreFault{reply.Server.Name, cause})
				break
			}
			if strings.Contains(e.Error, "JetStream not enabled") {
				faults = append(faults, StoreFault{reply.Server.Name, "it has shut JetStream down"})
				break
			}
		}
		answers++
		return answers < len(s.conn.creds.URLs)
	})
	slices.SortFunc(faults, func(a, b StoreFault) int { return cmp.Compare(a.Server, b.Server) })
	return faults
}

// String names the cure too.
func (f StoreFault) String() string {
	return "the NATS server " + f.Server + " cannot store (" + f.Cause + "); make room on its disk, and then restart it"
}

package queue

import (
	"strings"
	"testing"
)

func TestUnfit_NamesAServerThatIsTooOld(t *testing.T) {
	for version, old := range map[string]bool{"2.10.29": true, "2.9.25": true, "2.14.9": true, "1.99.0": true, "": true, "2.15.0-RC.1": false, "2.100.0": false, "3.0.0": false} {
		if why := unfit("nats-1", version, true); strings.Contains(why, "nats-1 is version "+version) != old {
			t.Errorf("unfit(%q) = %q; want too old: %v", version, why, old)
		}
	}
}

package diskspace

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

func TestCulprits_AreThoseWhoseGrowthExplainsTheFall(t *testing.T) {
	t.Parallel()
	const fall, unmeasured = 100, -1
	type volume struct {
		name                            string
		before, total, changed, created int64
	}
	for name, c := range map[string]struct {
		volumes []volume
		want    []string
	}{
		"NotTheLargest":           {[]volume{{"large", 9000, 9010, 9010, 0}, {"writer", 0, 90, 90, 90}}, []string{"writer"}},
		"SeveralAtOnce":           {[]volume{{"a", 0, 35, 0, 0}, {"b", 0, 30, 0, 0}, {"c", 0, 30, 0, 0}, {"small", 0, 5, 0, 0}}, []string{"a", "b", "c"}},
		"NobodyIfTheHostWrote":    {[]volume{{"a", 0, 20, 20, 20}, {"b", 500, 510, 510, 0}}, nil},
		"NewFilesBeforeOldOnes":   {[]volume{{"appender", unmeasured, 150, 150, 0}, {"writer", unmeasured, 95, 95, 95}}, []string{"writer"}},
		"AnOldFileIfNothingElse":  {[]volume{{"appender", unmeasured, 150, 120, 0}, {"small", 0, 3, 3, 3}}, []string{"appender"}},
		"NotALargeOldFileTouched": {[]volume{{"database", unmeasured, 9000, 9000, 0}}, nil},
	} {
		from := &baseline{used: map[*Volume]diskusage.Amount{}}
		var all []measurement
		for _, v := range c.volumes {
			m := measurement{&Volume{sandbox: Sandbox{Name: v.name}}, diskusage.Usage{
				Total: diskusage.Amount{v.total}, Changed: diskusage.Amount{v.changed}, Created: diskusage.Amount{v.created},
			}}
			all = append(all, m)
			if v.before != unmeasured {
				from.used[m.volume] = diskusage.Amount{v.before}
			}
		}
		var got []string
		for m := range from.culprits(all, diskusage.Bytes, fall) {
			got = append(got, m.volume.sandbox.Name)
		}
		slices.Sort(got)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

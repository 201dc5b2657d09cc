package cgroup

import (
	"maps"
	"testing"
)

func TestOwnGroups_FindsOurFolders(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		membership, mountinfo string
		want                  map[string]string
	}{
		"version 2": {
			"0::/system.slice/a:b.service\n",
			"30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
			map[string]string{"": "/sys/fs/cgroup/system.slice/a:b.service"},
		},
		"version 1, in a container": {
			"2:cpu,cpuacct:/docker/x/inner\n1:pids:/elsewhere\n",
			"1 0 0:1 /docker/x /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 /docker/x /cg/pids rw - cgroup cgroup rw,pids\n",
			map[string]string{"cpu": "/cg/cpu/inner", "cpuacct": "/cg/cpu/inner"},
		},
		"outside the cgroup namespace": {"0::/../other\n", "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n", map[string]string{}},
		"none":                         {"", "1 0 8:1 / / rw - ext4 /dev/sda rw\n", map[string]string{}},
	} {
		if got := ownGroups(c.membership, c.mountinfo); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

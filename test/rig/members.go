package rig

import "path/filepath"

// AddWorkerKey runs `yardctl workers add`, and returns the path of the credentials.
func (c *Cluster) AddWorkerKey(name string) string {
	c.t.Helper()
	return c.addMember("workers", "add", name)
}

// AddOperator runs `yardctl operators add`, and returns the path of the credentials.
func (c *Cluster) AddOperator(name string, flags ...string) string {
	c.t.Helper()
	return c.addMember(append([]string{"operators", "add", name}, flags...)...)
}

func (c *Cluster) addMember(args ...string) string {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "member.creds")
	c.Yardctl(append(args, "--root-secret", c.RootSecret(), "--out", path)...).WantStatus(0)
	return path
}

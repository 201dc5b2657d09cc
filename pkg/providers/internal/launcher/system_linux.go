package launcher

import "syscall"

// ownProgram names this program even when its file has been replaced or deleted.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// cgroupOf returns the descriptor of the cgroup to start a process in, or nil.
func cgroupOf(attributes *syscall.SysProcAttr) *int {
	if !attributes.UseCgroupFD {
		return nil
	}
	return &attributes.CgroupFD
}

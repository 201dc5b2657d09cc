package launcher

import (
	"os"
	"syscall"
)

func ownProgram() (string, error) { return os.Executable() }

func cgroupOf(*syscall.SysProcAttr) *int { return nil }

package process

import "os"

func inspectFilter(int, os.FileInfo) (isFilter, busy bool) { return false, false }

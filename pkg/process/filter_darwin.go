package process

import "os"

func inspectFilter(int, os.FileInfo) Filters { return Filters{} }

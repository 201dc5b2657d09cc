package server

import "os"

const ioctlUnreadBytes = 0x4004667f // FIONREAD

func widen(*os.File) {}

package server

const ioctlUnreadBytes = 0x4004667f // FIONREAD

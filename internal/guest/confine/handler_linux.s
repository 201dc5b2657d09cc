//go:build amd64 || arm64

#include "textflag.h"

// The kernel calls a signal handler with none of Go's conventions in place.
TEXT doNothing<>(SB), NOSPLIT|NOFRAME, $0-0
	RET

GLOBL ·handlerNothing(SB), RODATA, $8
DATA ·handlerNothing(SB)/8, $doNothing<>(SB)

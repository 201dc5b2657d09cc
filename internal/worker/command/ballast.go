//go:build !race

package command

// The ballast is never touched, so it takes no memory. It keeps a small heap from being collected at every few frames of a transfer.
const ballastBytes = 32 << 20

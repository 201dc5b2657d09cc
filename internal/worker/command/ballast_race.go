//go:build race

package command

// The race detector would shadow the garbage that a ballast allows, several times over.
const ballastBytes = 0

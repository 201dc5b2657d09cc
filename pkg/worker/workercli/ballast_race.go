//go:build race

package workercli

// The race detector would shadow the garbage that a ballast allows, several times over.
const ballastBytes = 0

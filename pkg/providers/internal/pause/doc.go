// Package pause holds a sandbox's jobs still from outside, while its guest runs on.
// If this process dies meanwhile, a child of its own lets them go on.
package pause

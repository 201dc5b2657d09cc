// Package process starts programs so that all their descendants can be found
// and killed later, reaps what they orphan, and keeps a bounded part of their output.
package process

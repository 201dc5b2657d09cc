// Package queue is the only package that knows NATS streams and subjects.
//
// A session's queue is one subject of the request stream. One worker owns the
// session and reads that subject in order; it claims each request with a
// compare-and-set, then stores the result over the claim. docs/transport.md has
// the layout, and docs/architecture.md the reasons.
package queue

// Package wire defines every message that agents and workers exchange, and how
// each is encoded, signed and checked. It does no I/O.
//
// docs/wire.md specifies the same for clients in other languages, and
// testdata/vectors holds examples of it.
//
// A request and its result are a receipt. To check one, open the request with
// OpenEnvelope and the result with Trust.OpenResult, and compare Result.Request
// with Envelope.Hash. Trust.OpenKeyRecord says whose the request's key is.
//
// Requests are decoded strictly: what a worker does not understand, it refuses.
// All other messages ignore unknown fields, so that workers can be upgraded
// while older agents keep running.
package wire

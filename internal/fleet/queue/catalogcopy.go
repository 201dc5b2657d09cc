package queue

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The record of a session that has ended stays for a day, among those in use. A worker
// reads each once, so a short-lived program copies a worker's catalog and reads on from there.

const catalogPageBytes = 256 << 10

// A catalogQuestion asks for the listings above a revision.
type catalogQuestion struct {
	After uint64 `msgpack:"after"`
	// Nonce keeps an earlier answer from passing for this one.
	Nonce string `msgpack:"nonce"`
}

// position is what the answer is signed for. The worker has verified each listing, so one signature does for a page.
func (q catalogQuestion) position() string { return position(join(subjectCatalog, q.Nonce), q.After) }

type catalogPage struct {
	Listings [][]byte `msgpack:"listings"`
	// Next is the After of the next page, or zero.
	Next uint64 `msgpack:"next,omitempty"`
	// Through is how far the worker had read.
	Through uint64 `msgpack:"through"`
}

func (n *Node) catalogPage(m *nats.Msg) ([]byte, error) {
	var question catalogQuestion
	if err := wire.Unmarshal(m.Data, &question); err != nil {
		return nil, err
	}
	if !n.Lease.confirmed() {
		return nil, errors.New("the catalog may be from before a restore")
	}
	ctx, cancel := context.WithTimeout(n.ctx, callTimeout)
	defer cancel()
	listings, through, err := n.Catalog.since(ctx, question.After, func(Place) bool { return true })
	page, size := catalogPage{Through: through}, 0
	for _, l := range listings {
		data := wire.Marshal(l)
		page.Listings, size = append(page.Listings, data), size+len(data)
		if size > catalogPageBytes {
			page.Next = l.Revision
			break
		}
	}
	return n.conn.creds.Signer.SealRecord(question.position(), wire.Marshal(page)), err
}

// copyWorker fills an empty catalog, or leaves it so if no worker answers. It needs the turn.
func (c *Catalog) copyWorker(ctx context.Context) {
	var listings []*listing
	var first catalogPage
	for after := uint64(0); ; {
		var page catalogPage
		question := catalogQuestion{After: after, Nonce: rand.Text()}
		reply, err := c.conn.call(ctx, subjectCatalog, wire.Marshal(question))
		if err != nil {
			return
		}
		answer, signer, _ := c.conn.creds.Trust.OpenRecord(question.position(), reply.Data)
		if signer == nil || wire.Unmarshal(answer, &page) != nil {
			return
		}
		for _, data := range page.Listings {
			l := new(listing)
			if wire.Unmarshal(data, l) != nil {
				return
			}
			listings = append(listings, l)
		}
		if after == 0 {
			first = page
		}
		if page.Next <= after {
			break
		}
		after = page.Next
	}
	for _, l := range listings {
		c.note(l)
	}
	c.after = first.Through // what changed between the pages is read again
}

package registry

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

const (
	// A scope's slot is held until the client has taken the index. A filter's is
	// held only to read and rewrite it, so a slow client stalls nobody else.
	indexesPerScope  = 2
	indexesPerFilter = 4

	indexTimeout = 3 * time.Minute
)

// serveIndex answers with what the rules leave of a package's index.
func (s *scope) serveIndex(req *http.Request, src *source, name string) (*http.Response, error) {
	about := egress.Package{Host: src.root.Host, Ecosystem: src.ecosystem, Name: name}
	if err := s.rules.checkName(src.ecosystem, name); err != nil {
		return s.refuse(req, about, err), nil
	}
	var (
		refusal error
		resp    *http.Response
	)
	done, err := s.withIndex(req, src, name, func(x index) error {
		refusal = s.rules.checkAny(x.releases())
		if refusal != nil {
			return nil
		}
		contentType, body, err := x.render(req.Header.Get("Accept"), s.rules.oldEnough)
		if err != nil {
			return err
		}
		resp = reply(req, http.StatusOK, contentType, body) //nolint:bodyclose // it is returned
		resp.Body = s.memory.keep(resp.Body, cap(body))
		return nil
	})
	switch {
	case err != nil:
		done()
		return fail(req, name, err)
	case refusal != nil:
		done()
		return s.refuse(req, about, refusal), nil
	}
	resp.Body = heldBody{resp.Body, done}
	return resp, nil
}

// withIndex loads a package's index afresh, remembers its files and passes it to
// use. Even after an error, call done once nothing made from it is in memory.
func (s *scope) withIndex(req *http.Request, src *source, name string, use func(index) error) (done func(), err error) {
	ctx, cancel := context.WithTimeout(req.Context(), indexTimeout)
	defer cancel()
	// The slots are taken in this order. The scope's is kept until done, and the others until the return.
	slots, taken := []*semaphore.Weighted{s.holding, s.parsing, s.memory.parsing}, 0
	admit := func() error {
		for ; taken < len(slots); taken++ {
			if err := slots[taken].Acquire(ctx, 1); err != nil {
				return err
			}
		}
		return nil
	}
	defer func() {
		for i := 1; i < taken; i++ {
			slots[i].Release(1)
		}
	}()
	done = sync.OnceFunc(func() {
		if taken > 0 {
			s.holding.Release(1)
		}
	})

	q := query{root: src.root, name: name, accept: req.Header.Get("Accept"), needDates: s.rules.needDates()}
	x, err := src.load(q, func(u *url.URL, accept string) (document, error) { return s.fetch(ctx, req, u, accept, admit) })
	if err != nil {
		return done, err
	}
	s.known.add(src, name, x.releases())
	return done, use(x)
}

// A heldBody calls done when it is closed.
type heldBody struct {
	io.ReadCloser
	done func()
}

func (b heldBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}

package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	python         = "python"
	defaultContext = "default"
)

// languages gives the fleet's names for E2B's, where they differ.
var languages = map[string]string{"": python, "javascript": "node", "js": "node"}

// A codeContext is noted in its sandbox, since the fleet cannot list them.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func (g *gateway) routeInterpreter() {
	g.inside("POST /execute", execute)
	g.inside("POST /contexts", createContext)
	g.inside("GET /contexts", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		all, err := s.contexts(r.Context())
		if err != nil {
			return err
		}
		return reply(w, http.StatusOK, all)
	})
	g.inside("POST /contexts/{id}/restart", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		_, err := s.endContext(r.Context(), r.PathValue("id"))
		if err == nil { // this cell takes the notice that the variables are gone
			err = s.cell(r.Context(), codeContext{ID: r.PathValue("id")}, "pass")
		}
		return done(w, err)
	})
	g.inside("DELETE /contexts/{id}", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		c, err := s.endContext(r.Context(), r.PathValue("id"))
		if err == nil && c.ID != defaultContext {
			err = s.ask(r.Context(), "forget context", c, nil)
		}
		return done(w, err)
	})
}

func (s *sandbox) contexts(ctx context.Context) (all []codeContext, err error) {
	err = s.ask(ctx, "contexts", nil, &all)
	return append(all, codeContext{ID: defaultContext, Language: python, Cwd: wire.Workspace}), err
}

func (s *sandbox) context(ctx context.Context, id string) (codeContext, error) {
	all, err := s.contexts(ctx)
	if i := slices.IndexFunc(all, func(c codeContext) bool { return c.ID == id }); i >= 0 {
		return all[i], err
	}
	return codeContext{}, cmp.Or(err, failure(http.StatusNotFound, "there is no context %.60q", id))
}

// cell runs one of our own, in the context's folder.
func (s *sandbox) cell(ctx context.Context, c codeContext, code string) error {
	o := s.with(nil)
	o.Context, o.Cwd = c.ID, c.Cwd
	_, err := s.client.Do(ctx, client.Code(python, code), o)
	return startFailure(err)
}

func (s *sandbox) endContext(ctx context.Context, id string) (codeContext, error) {
	c, err := s.context(ctx, id)
	if err != nil {
		return c, err
	}
	return c, s.cell(ctx, codeContext{ID: id}, "__import__('os')._exit(0)")
}

func createContext(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var c codeContext
	if err := decode(r, &c); err != nil {
		return err
	}
	c = codeContext{ID: rand.Text(), Language: cmp.Or(strings.ToLower(c.Language), python), Cwd: cmp.Or(c.Cwd, wire.Workspace)}
	if c.Language != python {
		return unsupported("contexts in any language but Python")
	}
	if err := s.cell(r.Context(), c, "pass"); err != nil {
		return err
	}
	if err := s.ask(r.Context(), "note context", c, nil); err != nil {
		return err
	}
	return reply(w, http.StatusOK, c)
}

// execute interrupts the code if the caller hangs up, which is how the SDKs time out.
func execute(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var in struct {
		Code      string            `json:"code"`
		Language  string            `json:"language"`
		ContextID string            `json:"context_id"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if err := decode(r, &in); err != nil {
		return err
	}
	ctx, o, language := r.Context(), s.with(in.EnvVars), strings.ToLower(in.Language)
	switch language = cmp.Or(languages[language], language); {
	case in.ContextID != "" && in.Language != "":
		return failure(http.StatusBadRequest, "give a context or a language, not both")
	case in.ContextID != "":
		c, err := s.context(ctx, in.ContextID)
		if err != nil {
			return err
		}
		if o.Context = c.ID; c.Cwd != wire.Workspace { // its interpreter may be a new one
			o.Cwd = c.Cwd
		}
	case language == python:
		o.Context = defaultContext
	}
	e := newExecution(w, o.Context != "")
	defer e.out.close()
	o.Stdout, o.Stderr = sink(e.stdout.write), sink(e.writeStderr)
	task, _, err := s.client.Start(ctx, client.Code(language, cmp.Or(in.Code, "\n")), o)
	if err != nil {
		return err
	}
	e.begin()
	result, err := task.Wait(ctx)
	if ctx.Err() != nil {
		abandon(ctx, task)
		return nil
	}
	e.end(result, err)
	return nil
}

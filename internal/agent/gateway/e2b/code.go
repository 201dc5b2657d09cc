package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/api"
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

func (g *router) routeCode() {
	g.withToken("POST /execute", execute)
	g.withToken("POST /contexts", createContext)
	g.withToken("GET /contexts", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		all, err := listContexts(r.Context(), s)
		if err != nil {
			return err
		}
		return reply(w, http.StatusOK, all)
	})
	g.withToken("POST /contexts/{id}/restart", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		_, err := endContext(r.Context(), s, r.PathValue("id"))
		if err == nil { // this cell takes the notice that the variables are gone
			err = runCell(r.Context(), s, codeContext{ID: r.PathValue("id")}, "pass")
		}
		return done(w, err)
	})
	g.withToken("DELETE /contexts/{id}", func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		c, err := endContext(r.Context(), s, r.PathValue("id"))
		if err == nil && c.ID != defaultContext {
			_, err = onState(r.Context(), s, `rm -f "contexts/$1"`, c.ID)
		}
		return done(w, err)
	})
}

func listContexts(ctx context.Context, s *sandbox) (all []codeContext, err error) {
	notes, err := onState(ctx, s, `for note in contexts/*; do test ! -e "$note" || cat "$note"; done`)
	for decoder := json.NewDecoder(bytes.NewReader(notes)); err == nil && decoder.More(); {
		all = append(all, codeContext{})
		err = decoder.Decode(&all[len(all)-1])
	}
	return append(all, codeContext{ID: defaultContext, Language: python, Cwd: wire.Workspace}), err
}

func findContext(ctx context.Context, s *sandbox, id string) (codeContext, error) {
	all, err := listContexts(ctx, s)
	if i := slices.IndexFunc(all, func(c codeContext) bool { return c.ID == id }); i >= 0 {
		return all[i], err
	}
	return codeContext{}, cmp.Or(err, failure(http.StatusNotFound, "there is no context %.60q", id))
}

// runCell runs one of our own, in the context's folder.
func runCell(ctx context.Context, s *sandbox, c codeContext, code string) error {
	o := s.optionsWith(nil)
	o.Context, o.Cwd = c.ID, c.Cwd
	_, err := s.Client.Do(ctx, client.Code(python, code), o)
	return startFailure(err)
}

func endContext(ctx context.Context, s *sandbox, id string) (codeContext, error) {
	c, err := findContext(ctx, s, id)
	if err != nil {
		return c, err
	}
	return c, runCell(ctx, s, codeContext{ID: id}, "__import__('os')._exit(0)")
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
	if err := runCell(r.Context(), s, c, "pass"); err != nil {
		return err
	}
	note, _ := json.Marshal(c) // only strings
	if _, err := onState(r.Context(), s, `printf %s "$2" > "contexts/$1"`, c.ID, string(note)); err != nil {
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
	ctx, o, language := r.Context(), s.optionsWith(in.EnvVars), strings.ToLower(in.Language)
	language = cmp.Or(languages[language], language)
	switch {
	case in.ContextID != "" && in.Language != "":
		return failure(http.StatusBadRequest, "give a context or a language, not both")
	case in.ContextID != "":
		c, err := findContext(ctx, s, in.ContextID)
		if err != nil {
			return err
		}
		o.Context = c.ID
		if c.Cwd != wire.Workspace { // its interpreter may be a new one
			o.Cwd = c.Cwd
		}
	case language == python:
		o.Context = defaultContext
	}
	if o.Context != "" {
		o.Env[wire.QuietExceptions] = "1" // E2B has an exception apart from the logs
	}
	e := newExecution(w)
	defer e.out.close()
	o.Stdout, o.Stderr = sink(e.stdout.write), sink(e.stderr.write)
	task, _, err := s.Start(ctx, client.Code(language, cmp.Or(in.Code, "\n")), o)
	if err != nil {
		return err
	}
	e.begin()
	e.end(api.WaitOrAbandon(ctx, task))
	return nil
}

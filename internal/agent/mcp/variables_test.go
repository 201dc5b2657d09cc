package mcp

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

func TestVariables_AreReadWhereTheMeaningIsPlain(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]variables{
		`["A=b=c", "N="]`: {"A=b=c", "N="}, `{"A": "b=c", "N": 1.50, "T": true}`: {"A=b=c", "N=1.50", "T=true"},
		`"{\"A\": \"b\"}"`: {"A=b"}, `"[\"A=b\"]"`: {"A=b"}, `"A=b c"`: {"A=b c"}, `""`: nil, `{}`: nil, `null`: nil,
	} {
		var got variables
		err := json.Unmarshal([]byte(text), &got)
		slices.Sort(got)
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s = %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{`7`, `[7]`, `"A"`, `"A=1 B=2"`, `{"A": null}`, `{"A": ["b"]}`, `{"A=b": "c"}`, `"\"A=b\""`, `"\"[]\""`} {
		var got variables
		if err := json.Unmarshal([]byte(text), &got); err == nil {
			t.Errorf("%s = %q, want an error", text, got)
		}
	}
}

func FuzzVariables(f *testing.F) {
	f.Add(`{"A": "b=c", "N": 1}`)
	f.Add(`"[\"A=b\"]"`)
	f.Fuzz(func(t *testing.T, text string) {
		var in commandArgs
		var object map[string]string
		if json.Unmarshal([]byte(text), &in.Env) != nil || json.Unmarshal([]byte(text), &object) != nil {
			return
		}
		r, err := in.request()
		if err != nil || !maps.Equal(r.Env, object) {
			t.Errorf("%s = %q, %v; want %q", text, r.Env, err, object)
		}
	})
}

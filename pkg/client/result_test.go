package client_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestResult_HasOneJSONFormAsValueAndPointer(t *testing.T) {
	t.Parallel()
	result := client.Result{Status: wire.StatusCompleted, Stdout: []byte("hi")}
	const want = `"status":"completed","exit_code":0,"stdout":"hi"`
	for _, value := range []any{result, &result, map[string]client.Result{"a": result}} {
		if got, err := json.Marshal(value); err != nil || !strings.Contains(string(got), want) {
			t.Errorf("Marshal(%T) = %s, %v; want it to hold %s", value, got, err, want)
		}
	}
}

package e2b

import (
	"encoding/json"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestResultsOf_GivesEachFormAsTheSDKsReadIt(t *testing.T) {
	t.Parallel()
	got, err := json.Marshal(resultsOf([]wire.Display{
		{Mime: "application/json", Data: []byte(`{"a": 1}`)},
		{Mime: "application/pdf", Data: []byte("%PD")},
		{Mime: "application/json", Data: []byte("NaN"), Item: 1},
	}))
	const want = `[{"is_main_result":false,"json":{"a":1},"pdf":"JVBE","type":"result"},{"is_main_result":false,"json":"NaN","type":"result"}]`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

package recode_test

import (
	"bytes"
	"math"
	"reflect"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type older struct {
	Name   string            `msgpack:"name,omitempty"`
	Labels map[string]string `msgpack:"labels,omitempty"`
	Part   *older            `msgpack:"part,omitempty"`
	List   []older           `msgpack:"list,omitempty"`
}

type newer struct {
	Name   string            `msgpack:"name,omitempty"`
	Labels map[string]string `msgpack:"labels,omitempty"`
	Part   *newer            `msgpack:"part,omitempty"`
	List   []newer           `msgpack:"list,omitempty"`
	Added  *added            `msgpack:"added,omitempty"`
}

type added struct {
	Big      uint64   `msgpack:"big"`
	Negative int64    `msgpack:"negative"`
	Ratio    float64  `msgpack:"ratio"`
	Bytes    []byte   `msgpack:"bytes"`
	Empty    []byte   `msgpack:"empty"`
	Nil      *older   `msgpack:"nil"`
	Words    []string `msgpack:"words"`
}

func TestMarshal_KeepsWhatANewerBuildAdded(t *testing.T) {
	t.Parallel()
	extra := &added{Big: math.MaxUint64, Negative: -200, Ratio: 2, Bytes: []byte{0xff, 0}, Empty: []byte{}, Words: []string{"", "a"}}
	for name, c := range map[string]struct {
		stored newer
		next   older
		want   newer
	}{
		"beside a changed field": {newer{Name: "a", Added: extra}, older{Name: "b"}, newer{Name: "b", Added: extra}},
		"beside a cleared field": {newer{Name: "a", Added: extra}, older{}, newer{Added: extra}},
		"two parts deep": {
			newer{Part: &newer{Part: &newer{Added: extra}}},
			older{Part: &older{Part: &older{Name: "b"}}},
			newer{Part: &newer{Part: &newer{Name: "b", Added: extra}}},
		},
		"not in a part that is removed": {newer{Part: &newer{Added: extra}}, older{Name: "b"}, newer{Name: "b"}},
		"not a key that is deleted": {
			newer{Labels: map[string]string{"a": "1", "b": "2"}, Added: extra},
			older{Labels: map[string]string{"b": "3"}},
			newer{Labels: map[string]string{"b": "3"}, Added: extra},
		},
		"in an element that has moved": {
			newer{List: []newer{{Name: "a"}, {Name: "b", Added: extra}}},
			older{List: []older{{Name: "b"}, {Name: "c"}}},
			newer{List: []newer{{Name: "b", Added: extra}, {Name: "c"}}},
		},
	} {
		var got newer
		data := recode.Marshal(wire.Marshal(c.stored), c.next)
		if err := wire.Unmarshal(data, &got); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %q (%v), want %q", name, data, err, wire.Marshal(c.want))
		}
	}
}

func TestMarshal_IsPlainWithNothingToKeep(t *testing.T) {
	t.Parallel()
	next := older{Name: "b", Part: &older{Name: "c"}}
	for _, stored := range [][]byte{nil, []byte("\xc1junk"), wire.Marshal(older{Name: "a"})} {
		if got, want := recode.Marshal(stored, next), wire.Marshal(next); !bytes.Equal(got, want) {
			t.Errorf("over %q: got %q, want %q", stored, got, want)
		}
	}
}

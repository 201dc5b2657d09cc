package wire_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Each folder here holds the vectors of one release, which -update does not touch.
const releases = "testdata/released"

var keep = flag.String("keep", "", "copy this build's vectors as those of a new release, to "+releases)

func TestARelease_SignedMessagesStillOpen(t *testing.T) {
	t.Parallel()
	if *keep != "" {
		if err := os.CopyFS(filepath.Join(releases, *keep), os.DirFS(currentVectors)); err != nil {
			t.Fatal(err)
		}
	}
	dirs, _ := filepath.Glob(filepath.Join(releases, "*"))
	if len(dirs) == 0 {
		t.Fatal("there is no release in " + releases)
	}
	for _, dir := range dirs {
		wantDerivations(t, dir)
		for file, open := range openers {
			for _, v := range loadFrom[messageVector](t, dir, file) {
				if v.Error != "" { // a later protocol may come to mean what was refused
					continue
				}
				t.Run(filepath.Join(filepath.Base(dir), file, v.Name), func(t *testing.T) {
					got, err := open(wire.NewTrust(root.Public()), v)
					if err != nil {
						t.Fatal(err)
					}
					wantKept(t, got, v.Fields)
					if e, ok := got.(*wire.Envelope); ok {
						r, _ := e.Request(v.MaxProtocol)
						if wantKept(t, r, v.Body); e.Hash().String() != v.Hash {
							t.Errorf("hash = %s, want %s", e.Hash(), v.Hash)
						}
					}
				})
			}
		}
	}
}

// wantKept requires each recorded field to read as it did. There may be new ones.
func wantKept(t *testing.T, got any, recorded json.RawMessage) {
	t.Helper()
	var now, then map[string]any
	if err := errors.Join(json.Unmarshal(asJSON(wire.Marshal(got)), &now), json.Unmarshal(recorded, &then)); err != nil {
		t.Fatal(err)
	}
	for field, want := range then {
		if !reflect.DeepEqual(now[field], want) {
			t.Errorf("%s = %v, want %v", field, now[field], want)
		}
	}
}

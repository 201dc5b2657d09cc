package docs

import (
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWireFormat_NamesEveryField(t *testing.T) {
	t.Parallel()
	text := read(t, "docs/wire.md")
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct {
			return
		}
		for f := range typ.Fields() {
			if name, _, _ := strings.Cut(f.Tag.Get("msgpack"), ","); !strings.Contains(text, "`"+name+"`") {
				t.Errorf("docs/wire.md lacks the field %q of %s", name, typ)
			}
			check(f.Type)
		}
	}
	for _, message := range []any{
		wire.Envelope{},
		wire.ExecutionRequest{},
		wire.Result{},
		wire.KeyRecord{},
		wire.Advert{},
		wire.ChannelOpen{},
		wire.ChannelAccept{},
		wire.Manifest{},
		wire.Approval{},
		wire.Withdrawal{},
		wire.Witness{},
		wire.Proof{},
	} {
		check(reflect.TypeOf(message))
	}
}

func TestWireFormat_NamesEveryCodeAndLabel(t *testing.T) {
	t.Parallel()
	text, source := read(t, "docs/wire.md"), ""
	for _, path := range files(t, ".go") {
		if strings.HasPrefix(path, "pkg/wire/") && !strings.HasSuffix(path, "_test.go") {
			source += read(t, path)
		}
	}
	for _, pattern := range []string{`(?:Code|Op|Status) += "(\w+)"`, `"(sandyard/[\w/-]+)"`} {
		names := regexp.MustCompile(pattern).FindAllStringSubmatch(source, -1)
		if len(names) == 0 {
			t.Errorf("nothing in pkg/wire matches %s", pattern)
		}
		for _, name := range names {
			if !strings.Contains(text, "`"+name[1]+"`") && !strings.Contains(text, `"`+name[1]+`"`) {
				t.Errorf("docs/wire.md lacks %s", name[1])
			}
		}
	}
}

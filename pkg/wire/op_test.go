package wire

import (
	"go/ast"
	"go/parser"
	gotoken "go/token"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// releasedOps are those of protocols 1 to 5. A worker of that release refuses any other as invalid, where it should ask for an upgrade.
var releasedOps = map[int]string{
	Protocol1: "run code install put get ls stat mkdir mv rm cancel destroy sessions",
	Protocol3: "shell forward signal write resize logs jobs",
	Protocol4: "promote invoke extensions",
	Protocol5: "keep",
}

func TestOperations_EachRowHasItsProtocol(t *testing.T) {
	t.Parallel()
	for op, row := range operations {
		lowest, highest := Protocol5+1, NewestProtocol
		for protocol, ops := range releasedOps {
			if slices.Contains(strings.Fields(ops), string(op)) {
				lowest, highest = protocol, protocol
			}
		}
		if got := (&ExecutionRequest{Op: op}).Protocol(); row.protocol != got || got < lowest || got > highest {
			t.Errorf("the row of %s has protocol %d, want %d to %d", op, row.protocol, lowest, highest)
		}
	}
}

func TestOperations_EachConstantHasARow(t *testing.T) {
	t.Parallel()
	file, err := parser.ParseFile(gotoken.NewFileSet(), "op.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var declared []Op
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || !strings.HasPrefix(spec.Names[0].Name, "Op") {
			continue
		}
		name, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
		declared = append(declared, Op(name))
	}
	slices.Sort(declared)
	if !slices.Equal(declared, Ops()) {
		t.Errorf("the constants are %q, and the rows %q", declared, Ops())
	}
}

func TestOperations_RowsAndRequestsNameTheSameFields(t *testing.T) {
	t.Parallel()
	var fields []string
	for field := range reflect.TypeFor[ExecutionRequest]().Fields() {
		name := wireName(field)
		fields = append(fields, name)
		if !slices.ContainsFunc(Ops(), func(op Op) bool { return op.Takes(name) }) {
			t.Errorf("no operation takes %s", name)
		}
	}
	for op, row := range operations {
		for name := range strings.FieldsSeq(row.fields) {
			if !slices.Contains(fields, name) {
				t.Errorf("%s takes %s, which a request does not have", op, name)
			}
		}
	}
}

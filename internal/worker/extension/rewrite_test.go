package extension

import (
	"runtime"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// FuzzInterruptible requires that the rewrite neither breaks a module nor mends
// one, and that what passes the gate cannot make the runtime's decoder allocate much.
func FuzzInterruptible(f *testing.F) {
	for _, m := range modules {
		f.Add([]byte(m.bytes))
	}
	f.Add([]byte(module("", "\x01\x02\x7f\x02\x40\x20\x01\x0d\x00\x10\x00\x0b\x0b") + "\x0b" + sized("\x01\x00\x41\x00\x0b"+sized("data"))))
	f.Add([]byte(module("", empty) + "\x00" + sized(sized("name")+"\x01\x05\xff\xff\xff\xff\x0f")))
	f.Fuzz(func(t *testing.T, module []byte) {
		if Validate(module) != nil {
			return
		}
		wasm := wazero.NewRuntimeWithConfig(t.Context(), wazero.NewRuntimeConfigInterpreter().
			WithCoreFeatures(api.CoreFeaturesV2.SetEnabled(api.CoreFeatureReferenceTypes, false)))
		defer wasm.Close(t.Context())
		compiles := func(module []byte) bool {
			defer func() { _ = recover() }() // as Runtime.compile does
			_, err := wasm.CompileModule(t.Context(), module)
			return err == nil
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := compiles(interruptible(module))
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 256<<20 {
			t.Fatalf("%d bytes took %d MiB to compile", len(module), (after.TotalAlloc-before.TotalAlloc)>>20)
		}
		for all := (&reader{data: module[8:]}); len(all.data) > 0; all.sized() {
			if all.byte() == sectionCustom { // the runtime is never shown one
				return
			}
		}
		if want := compiles(module); got != want {
			t.Errorf("the rewritten module compiles: %v; the original: %v", got, want)
		}
	})
}

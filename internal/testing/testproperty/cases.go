package testproperty

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Cases draws n cases under the seed that Check uses. It is for a property that
// is too slow to be checked a hundred times in a row, and so shrinks nothing.
func Cases[T any](t *testing.T, n int, draw func(*rapid.T) T) []T {
	t.Helper()
	seed, err := strconv.ParseUint(flag.Lookup("rapid.seed").Value.String(), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("the cases are those of -rapid.seed=%d", seed)
	seeds, cases := rand.New(rand.NewPCG(seed, 0)), make([]T, n)
	for i := range cases {
		cases[i] = rapid.Custom(draw).Example(seeds.Int())
	}
	return cases
}

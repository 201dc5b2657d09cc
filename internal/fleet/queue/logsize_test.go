package queue

import "testing"

func TestLogSize_Wanted(t *testing.T) {
	t.Parallel()
	const usual = 8 << 20
	for name, c := range map[string]struct{ used, limit, want int64 }{
		"has room":                   {usual / 2, usual, usual},
		"full":                       {usual, usual, usual + headroomBytes},
		"grows only so far unasked":  {usual + unaskedBytes, usual + unaskedBytes, usual + unaskedBytes},
		"does not shrink while used": {usual/4 + 1, usual + reserveBytes, usual + reserveBytes},
		"shrinks when nearly empty":  {usual / 4, usual + reserveBytes, usual},
		"set by other means":         {0, usual + reserveBytes + 1, usual + reserveBytes + 1},
		"unlimited":                  {usual, -1, -1},
	} {
		if got := (logSize{c.used, c.limit, usual}).wanted(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

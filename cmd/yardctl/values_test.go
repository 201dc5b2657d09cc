package main

import "testing"

func TestSize(t *testing.T) {
	t.Parallel()
	const refused = -1
	for text, want := range map[string]size{
		"0": 0, "0GiB": 0, "512": 512, "10GB": 10e9, " 1.5 MiB ": 3 << 19, "2g": 2 << 30, "3K": 3 << 10, //nolint:gocritic // the spaces are part of the case
		"": refused, "lots": refused, "-1": refused, "0.5": refused, "1,5GB": refused, "1gg": refused, "9000000TiB": refused,
	} {
		var got size
		if got.UnmarshalText([]byte(text)) != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
	}
}

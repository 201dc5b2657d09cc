package main

import (
	"fmt"
	"strings"
	"testing"
)

const testKey = "e2b_0123456789abcdef0123456789abcdef"

// Each file, with K for a full-length key, gives these keys and paths, or an error that starts so.
var keyFiles = map[string]string{
	"K":                              "[{1 K }]",
	"# keys\r\n\r\nK\tmy agent\r\n":  "[{3 K my agent}]",
	"E2B_API_KEY=K":                  "[{1 K }]",
	"export E2B_API_KEY = 'K' # ci":  "[{1 K }]",
	`"K" "a #1.creds"`:               "[{1 K a #1.creds}]",
	"K # ci":                         "[{1 K }]",
	"K  ci#2.creds  # the ci's # 2":  "[{1 K ci#2.creds}]",
	"K== a\nK#= b":                   "[{1 K== a} {2 K#= b}]",
	"e2b_01 first\ne2b_02 second":    "[{1 e2b_01 first} {2 e2b_02 second}]",
	"key\nK":                         "1: this looks like a heading",
	"K\nstaging":                     "2: this looks like a heading",
	"API_KEY\ne2b_01":                "1: this looks like a heading",
	"production_gateway_api_keys\nK": "1: this looks like a heading",
	"K\n------------------------":    "2: the key has no letter",
	"E2B_API_KEY=":                   "1: the key has no letter",
	"E2B_API_KEY=$KEY":               "1: variables are not expanded",
	"E2B_API_URL=http://gateway\nK":  "1: it sets a variable",
	`"K`:                             "1: the key holds",
	"“K”":                            "1: the key holds",
	"K,agent.creds":                  "1: the key holds",
	"K\u200b":                        "1: the key holds",
	"K\n'K'":                         "2: the key is on an earlier line",
}

func withKey(text string) string {
	return strings.NewReplacer("KEY", "KEY", "K", testKey).Replace(text)
}

func TestParseKeys_TakesTheRealKeyOrNamesTheLine(t *testing.T) {
	t.Parallel()
	for text, want := range keyFiles {
		lines, err := parseKeys(withKey(text), true)
		got := fmt.Sprint(lines)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, withKey(want)) || err != nil && strings.Contains(got, testKey) {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
	if _, err := parseKeys("e2b_01", false); err == nil {
		t.Error("a short key was taken beyond loopback")
	}
}

func FuzzParseKeys(f *testing.F) {
	for text := range keyFiles {
		f.Add(withKey(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		lines, _ := parseKeys(text, true)
		for _, l := range lines {
			if l.key == "" || strings.ContainsAny(l.key, " \t\r\"'") || !strings.Contains(text, l.key) {
				t.Errorf("%q gave the key %q", text, l.key)
			}
		}
	})
}

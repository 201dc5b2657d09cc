package duration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "30d": 720 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
		"30": 30 * time.Second, "0.5": 500 * time.Millisecond,
	} {
		if got, err := duration.Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
		if got, err := duration.Parse(duration.FormatAge(want)); got != want || err != nil {
			t.Errorf("%v was written %q, which reads as %v, %v", want, duration.FormatAge(want), got, err)
		}
	}
	for _, text := range []string{"", "d", "30 days", "1e3", "NaN", "1.2.3", "9999999d"} {
		if got, err := duration.Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestParseAge_TakesNoBareNumber(t *testing.T) {
	for _, text := range []string{"30", " 30 ", "+30", "30.0"} {
		if got, err := duration.ParseAge(text); err == nil || !strings.Contains(err.Error(), strings.TrimSpace(text)+"d for days") {
			t.Errorf("ParseAge(%q) = %v, %v; want an error that gives the spelling in days", text, got, err)
		}
	}
	if got, err := duration.ParseAge("30d"); got != 720*time.Hour || err != nil {
		t.Errorf("ParseAge(30d) = %v, %v", got, err)
	}
}

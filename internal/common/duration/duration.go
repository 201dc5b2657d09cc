// Package duration reads and writes lengths of time, as all flags and keys spell them.
package duration

import (
	"fmt"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Parse takes 90s, 15m, 1h30m, 30d, or a bare number of seconds.
func Parse(text string) (time.Duration, error) {
	spelled := strings.TrimSpace(text)
	if isBare(spelled) {
		spelled += "s"
	}
	d, err := str2duration.ParseDuration(spelled)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a duration; write 90s, 15m, 72h, 30d or a number of seconds", text)
	}
	return d, nil
}

// ParseAge is Parse for the age past which data is deleted. It takes no bare
// number, since whoever writes 30 there is more likely to mean days than seconds.
func ParseAge(text string) (time.Duration, error) {
	if number := strings.TrimSpace(text); isBare(number) {
		return 0, fmt.Errorf("%.40q has no unit, and this setting deletes data; write %.40sd for days, %.40[2]sh for hours or %.40[2]ss for seconds", text, number)
	}
	d, err := Parse(text)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a duration; write one such as 72h or 30d", text)
	}
	return d, nil
}

func isBare(text string) bool { return text != "" && strings.Trim(text, "+-.0123456789") == "" }

// FormatAge is Format, but writes whole days as such.
func FormatAge(d time.Duration) string {
	if d > 0 && d%str2duration.Day == 0 {
		return fmt.Sprintf("%dd", d/str2duration.Day)
	}
	return Format(d)
}

// Format writes 2m for 2m0s.
func Format(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

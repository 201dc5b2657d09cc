package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A size is written 512MiB, 10GB, or as a number of bytes.
type size int64

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

func (s *size) UnmarshalText(text []byte) error {
	lower := strings.ToLower(strings.TrimSpace(string(text)))
	number := strings.TrimRight(lower, "kmgtib ")
	n, err := strconv.ParseFloat(number, 64)
	unit := sizeUnits[strings.TrimSpace(lower[len(number):])]
	if bytes := n * unit; err == nil && unit > 0 && (bytes == 0 || bytes >= 1 && bytes < math.MaxInt64) {
		*s = size(bytes)
		return nil
	}
	return fmt.Errorf("%.40q is not a size, such as 500MiB or 10GiB", text)
}

func parseSpan(text string) (time.Duration, bool) {
	scale := int64(1)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, scale = days+"h", 24
	} else if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	return time.Duration(int64(d) * scale), err == nil && d > 0 && int64(d) < math.MaxInt64/scale
}

// A span is above zero, and is written 90s, 720h, 30d, or as a number of seconds.
type span time.Duration

func (s *span) UnmarshalText(text []byte) error {
	d, ok := parseSpan(string(text))
	if !ok {
		return fmt.Errorf("%.40q is not a duration above zero, such as 12h or 30d", text)
	}
	*s = span(d)
	return nil
}

// A moment is a span ago, the start of a day, or a time, which is local unless it names a zone.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	now := time.Now()
	if d, ok := parseSpan(string(text)); ok {
		m.at = now.Add(-d)
		return nil
	}
	if back, ok := map[string]int{"today": 0, "yesterday": 1}[strings.ToLower(string(text))]; ok {
		m.at = time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, time.Local)
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, string(text), time.Local); err == nil {
			m.at = at
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a time, such as 24h, yesterday, 2026-03-01 or 2026-03-01T09:00:00Z", text)
}

func local(t time.Time) string { return t.Local().Format(time.DateTime) }

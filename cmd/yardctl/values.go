package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandyard-project/sandyard/internal/common/duration"
)

// A size is written 512MiB, 10GB, or as a number of bytes.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	spelt := strings.ToLower(strings.TrimSpace(string(text)))
	if strings.TrimRight(spelt, "kmgt") != spelt { // 1g is 1GiB, as it is to NATS
		spelt += "ib"
	}
	bytes, err := humanize.ParseBytes(spelt)
	// The library reads 1,5 as 15, and rounds 0.5 down to zero, which means no limit.
	if err != nil || bytes >= math.MaxInt64 || strings.Contains(spelt, ",") || bytes == 0 && strings.ContainsAny(spelt, "123456789") {
		return fmt.Errorf("%.40q is not a size, such as 500MiB or 10GiB", text)
	}
	*s = size(bytes)
	return nil
}

// An age is that past which a command deletes data. It is above zero, and has a unit.
type age time.Duration

func (a *age) UnmarshalText(text []byte) error {
	d, err := duration.ParseAge(string(text))
	if err == nil && d <= 0 {
		err = fmt.Errorf("%.40q is not a duration above zero, such as 12h or 30d", text)
	}
	*a = age(d)
	return err
}

// A life is how long a key lasts. Zero is for ever, and is written never.
type life time.Duration

const longestLife = 3650 * 24 * time.Hour

func (l *life) UnmarshalText(text []byte) error {
	if string(text) == "never" {
		*l = 0
		return nil
	}
	d, err := duration.ParseAge(string(text))
	if err != nil || d < time.Second || d > longestLife {
		return fmt.Errorf("%.40q is neither never, nor a duration with its unit from 1s to %s, such as 90d", text, duration.FormatAge(longestLife))
	}
	*l = life(d)
	return nil
}

// A moment is a duration ago, the start of a day, or a time, which is local unless it names a zone.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	now := time.Now()
	if d, err := duration.Parse(string(text)); err == nil && d > 0 {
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

package wire

import "time"

// Millis is a length of time in milliseconds. Zero means not set.
type Millis int64

// maxMillis, about 100 years, keeps sums of Durations from overflowing.
const maxMillis Millis = 100 * 365 * 24 * 3600 * 1000

// MillisOf rounds d up, so that a short limit never becomes no limit.
func MillisOf(d time.Duration) Millis {
	m := Millis(d / time.Millisecond)
	switch rest := d % time.Millisecond; {
	case rest > 0:
		m++
	case rest < 0:
		m--
	}
	return m
}

// Duration converts m, saturating at about 100 years.
func (m Millis) Duration() time.Duration {
	return time.Duration(max(min(m, maxMillis), -maxMillis)) * time.Millisecond
}

// An Instant is a time in microseconds since the Unix epoch.
type Instant int64

// InstantOf converts t.
func InstantOf(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Time converts i.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)) }

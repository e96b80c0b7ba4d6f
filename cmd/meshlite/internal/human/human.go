// Package human words Counts, sizes and times for people to read.
package human

import (
	"fmt"
	"time"
)

// Count returns "1 tool" or "2 tools".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Bytes returns a size such as "512 B" or "1.5 MiB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size := float64(n) / 1024
	units := []string{"KiB", "MiB", "GiB"}
	for size >= 1024 && len(units) > 1 {
		size /= 1024
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

// Duration rounds a duration to three digits, or to the second. Zero gives "".
func Duration(d time.Duration) string {
	if d == 0 {
		return ""
	}
	unit := time.Microsecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

// Time returns a local time, or "" for the zero time.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// Dated puts a time before a text, unless the time is zero.
func Dated(t time.Time, text string) string {
	if t.IsZero() {
		return text
	}
	return "[" + Time(t) + "] " + text
}

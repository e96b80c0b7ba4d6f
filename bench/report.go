package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A table is a part of the suite's report.
type table struct {
	caption string
	rows    [][]string
}

// table adds a table to the report, under a caption that may be empty.
func (b *bench) table(caption string, columns ...string) *table {
	t := &table{caption, [][]string{columns}}
	b.blocks = append(b.blocks, t)
	return t
}

// row adds a row. The functions below format its figures.
func (t *table) row(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) String() string {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(cell)), 3)
		}
	}
	var out strings.Builder
	if t.caption != "" {
		out.WriteString(t.caption + "\n\n")
	}
	for n, row := range t.rows {
		fmt.Fprintf(&out, "| %-*s |", widths[0], row[0])
		for i, cell := range row[1:] {
			fmt.Fprintf(&out, " %*s |", widths[i+1], cell)
		}
		if n == 0 {
			out.WriteString("\n|" + strings.Repeat("-", widths[0]+2) + "|")
			for _, width := range widths[1:] {
				out.WriteString(strings.Repeat("-", width+1) + ":|")
			}
		}
		out.WriteString("\n")
	}
	return out.String()
}

type note string

func (n note) String() string { return string(n) + "\n" }

// note adds a paragraph to the report.
func (b *bench) note(format string, args ...any) {
	b.blocks = append(b.blocks, note(fmt.Sprintf(format, args...)))
}

// atLeast and atMost report a figure, usually a ratio to a rival, beside its target.
func (b *bench) atLeast(what string, got, want float64) {
	b.target(what, got, "≥", want, got >= want)
}
func (b *bench) atMost(what string, got, want float64) { b.target(what, got, "≤", want, got <= want) }

func (b *bench) target(what string, got float64, relation string, want float64, met bool) {
	if b.targets == nil {
		b.targets = &table{rows: [][]string{{"Target", "Measured", "Wanted", "Met"}}}
	}
	verdict := "**no**"
	if met {
		verdict = "yes"
	}
	b.targets.row(what, number(got), fmt.Sprintf("%s %v", relation, want), verdict)
}

func (b *bench) markdown() string {
	var parts []string
	for _, block := range b.blocks {
		parts = append(parts, block.String())
	}
	if b.targets != nil {
		parts = append(parts, b.targets.String())
	}
	return strings.Join(parts, "\n")
}

// number gives three significant digits, or a whole number with separators.
func number(x float64) string {
	switch size := math.Abs(x); {
	case size < 9.995:
		return strconv.FormatFloat(x, 'f', 2, 64)
	case size < 99.95:
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return whole(x)
}

func whole[T int | int64 | float64](x T) string {
	digits := strconv.FormatFloat(float64(x), 'f', 0, 64)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func ratio(x float64) string { return number(x) + " ×" }

func duration(d time.Duration) string { return withUnit(float64(d), 1000, "ns", "µs", "ms", "s") }

func byteSize[T int | int64 | float64](n T) string {
	if math.Abs(float64(n)) < 1024 {
		return whole(n) + " B"
	}
	return withUnit(float64(n)/1024, 1024, "KiB", "MiB", "GiB")
}

func withUnit(x, step float64, units ...string) string {
	for math.Abs(x) >= step && len(units) > 1 {
		x, units = x/step, units[1:]
	}
	return number(x) + " " + units[0]
}

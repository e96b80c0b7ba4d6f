package main

import (
	"fmt"
	"html"
	"strings"
)

// A chart is a panel of horizontal bars in the suite's picture.
type chart struct {
	title string
	bars  []bar
}

// A bar is highlighted if its name starts with "meshlite".
type bar struct {
	name  string
	value float64
}

// chart adds a panel. Its title gives the unit.
func (b *bench) chart(title string, bars ...bar) { b.charts = append(b.charts, chart{title, bars}) }

// chartRates adds a panel of calls a second.
func (b *bench) chartRates(title string, figures []figure) {
	bars := make([]bar, len(figures))
	for i, f := range figures {
		bars[i] = bar{f.name, f.rate}
	}
	b.chart(title+": calls a second", bars...)
}

func drawCharts(title string, charts []chart) string {
	const width, left, longest, line = 760, 260, 420, 24
	var body strings.Builder
	y := 0
	for _, c := range charts {
		y += line + 8
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(c.title))
		top := 0.0
		for _, bar := range c.bars {
			top = max(top, bar.value)
		}
		for _, bar := range c.bars {
			y += line
			length, colour := 1.0, "#a8b0ba"
			if top > 0 {
				length = max(length, longest*bar.value/top)
			}
			if strings.HasPrefix(bar.name, "meshlite") {
				colour = "#1769c2"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(bar.name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y-13, length, colour)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", left+length+6, y, number(bar.value))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+line, html.EscapeString(title), body.String())
}

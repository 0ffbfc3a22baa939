package main

import (
	"fmt"
	"strings"
)

type panel struct {
	title string
	row   row
}

// panels are drawn two to a line.
var panels = [][2]panel{
	{{"Single appends that survive a kill", singles}, {"The same, final sync counted", singlesSynced}},
	{{"Batches of 100 that survive a kill", batches}, {"The same, final sync counted", batchesSynced}},
	{{"Every append synced, one writer", oneWriter}, {"Every append synced, 64 writers", manyWriters}},
	{{"Replay, buffers reused", replay(1, "reused")}, {"Random reads", get}},
}

// In pixels.
const (
	panelWidth = 420
	labelWidth = 120
	longestBar = 230
	lineHeight = 19
	barHeight  = 13
	gap        = 22
)

// The chart has no background, so these are mid-tones that read on white and on black.
const (
	ink    = "#768390"
	accent = "#2f81f7"
)

// chart draws a bar for each log in each panel, on a scale from zero to the panel's fastest.
func chart(all results) (string, error) {
	var body strings.Builder
	y := gap
	for _, pair := range panels {
		bars := 0
		for column, p := range pair {
			figures := all.ranked(p.row)
			if len(figures) == 0 {
				return "", fmt.Errorf("the chart needs %s of Benchmark%s", p.row.unit, p.row.name)
			}
			drawPanel(&body, column*panelWidth, y, p.title, figures)
			bars = max(bars, len(figures))
		}
		y += (bars+1)*lineHeight + gap
	}
	for _, note := range []string{
		"Records a second, with values of 512 bytes. Each panel has its own scale. Outlines are bare files, not logs.",
		"tidwall and raft-wal check no CRC as they read, and tidwall reads at random from a copy of the log in its heap.",
	} {
		fmt.Fprintf(&body, `<text x="8" y="%d" font-size="12">%s</text>`+"\n", y, note)
		y += lineHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%[3]s">
<title>Records a second of seglog and other logs</title>
%[4]s</svg>
`, 2*panelWidth, y, ink, body.String()), nil
}

func drawPanel(svg *strings.Builder, x, y int, title string, figures []figure) {
	fmt.Fprintf(svg, `<text x="%d" y="%d" font-size="14" font-weight="bold">%s</text>`+"\n", x+8, y, title)
	for _, f := range figures {
		y += lineHeight
		group, bar := "", ` fill-opacity="0.6"`
		switch {
		case isOurs(f.log):
			group, bar = ` fill="`+accent+`" font-weight="bold"`, ""
		case isBaseline(f.log):
			bar = ` fill="none" stroke="` + ink + `"`
		}
		left, width := x+labelWidth, longestBar*f.value/figures[0].value
		fmt.Fprintf(svg, `<g%s><text x="%d" y="%d" text-anchor="end">%s</text>`, group, left-8, y+2, f.log)
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="%d"%s/>`, left, y+4-barHeight, width, barHeight, bar)
		fmt.Fprintf(svg, `<text x="%.1f" y="%d">%s</text></g>`+"\n", float64(left)+width+6, y+2, formatRate(f.value))
	}
}

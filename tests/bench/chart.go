package main

import (
	"fmt"
	"html"
	"strings"
)

// The first target stands out; the others tell apart without colour vision too.
var palette = []string{"#d55e00", "#0072b2", "#56b4e9", "#009e73", "#cc79a7", "#e6b800", "#999999", "#444444"}

// chart draws a group of bars for each row, scaled to that row's slowest.
func (r *results) chart() string {
	const width, left, longest, bar, gap, top = 860, 290, 400, 11, 10, 34
	var svg strings.Builder
	group := bar*len(r.Targets) + gap
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", width, top+group*len(r.Rows))
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	fmt.Fprintf(&svg, `<text x="%d" y="20" font-weight="bold">Seconds; shorter is better. Each row has its own scale.</text>`+"\n", left)
	for i, w := range r.Rows {
		y, slowest := top+i*group, 0.0
		for _, target := range r.Targets {
			slowest = max(slowest, w.median(target))
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n",
			left-8, y+(group-gap)/2+4, html.EscapeString(strings.ReplaceAll(w.Name, "`", "")))
		for j, target := range r.Targets {
			length := longest * w.median(target) / slowest
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y+j*bar, length, bar-1, palette[j%len(palette)])
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d" font-size="10">%.2f %s</text>`+"\n", left+length+4, y+j*bar+bar-2, w.median(target), html.EscapeString(target))
		}
	}
	return svg.String() + "</svg>\n"
}

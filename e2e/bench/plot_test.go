package bench

import (
	"fmt"
	"html"
	"math"
	"strings"
)

type curve struct {
	name   string
	points []point // by ports
}

type point struct {
	ports   int
	seconds float64
}

// plot draws latency against ports as SVG, with both axes logarithmic. The first
// curve spans all sizes.
func plot(ours, theirs curve) string {
	const left, right, top, bottom = 70, 660, 70, 320
	least, most := math.Inf(1), math.Inf(-1) // as powers of ten
	for _, p := range append(theirs.points, ours.points...) {
		least, most = min(least, math.Floor(math.Log10(p.seconds))), max(most, math.Ceil(math.Log10(p.seconds)))
	}
	first, last := float64(ours.points[0].ports), float64(ours.points[len(ours.points)-1].ports)
	x := func(ports int) float64 {
		const inset = 40
		return left + inset + (right-left-2*inset)*math.Log(float64(ports)/first)/math.Log(last/first)
	}
	y := func(power float64) float64 { return bottom - (bottom-top)*(power-least)/(most-least) }

	var svg strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="690" height="370" viewBox="0 0 690 370" font-family="sans-serif" font-size="13" text-anchor="middle" fill="#333">`)
	line(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	line(`<text x="%d" y="24" font-size="15" text-anchor="start">From an endpoint change to a connection with the new pod (median)</text>`, left)
	for power := least; power <= most; power++ {
		line(`<path d="M%d %.1fH%d" stroke="#ddd"/>`, left, y(power), right)
		line(`<text x="%d" y="%.1f" text-anchor="end">%g ms</text>`, left-8, y(power)+4, math.Pow10(int(power)+3))
	}
	for _, p := range ours.points {
		line(`<text x="%.1f" y="%d">%s</text>`, x(p.ports), bottom+20, count(p.ports))
	}
	line(`<text x="%d" y="%d">Ports</text>`, (left+right)/2, bottom+40)

	draw := func(c curve, colour string, legendAt int) {
		line(`<g fill="%s">`, colour)
		line(`<text x="%d" y="46" text-anchor="start">● %s</text>`, legendAt, html.EscapeString(c.name))
		var corners []string
		for _, p := range c.points {
			px, py := x(p.ports), y(math.Log10(p.seconds))
			corners = append(corners, fmt.Sprintf("%.1f,%.1f", px, py))
			line(`<circle cx="%.1f" cy="%.1f" r="4"/><text x="%.1f" y="%.1f">%s</text>`, px, py, px, py-10, duration(p.seconds))
		}
		line(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/></g>`, strings.Join(corners, " "), colour)
	}
	draw(ours, "#0072b2", left)
	draw(theirs, "#d55e00", left+90)
	line(`</svg>`)
	return svg.String()
}

package chart

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The size of a picture with one plot, and the edges of the plot within it.
const (
	width, height            = 880, 400
	left, right, top, bottom = 72.0, 848.0, 100.0, 364.0

	plotDistance = 330 // from the first plot down to the second

	letterWidth = 7.5 // generous, since the reader's font is not known
)

// darkStyle overrides the light colors, which are attributes so that a renderer
// without CSS shows them.
const darkStyle = `@media (prefers-color-scheme:dark){.page{fill:#0d1117;stroke:#30363d}.grid{stroke:#262c36}.ink{fill:#e6edf3}.soft{fill:#9da7b3}}`

type canvas struct {
	bytes.Buffer
	axes
}

// SVG draws the chart.
func (c Chart) SVG() []byte {
	v, pageHeight := new(canvas), height
	if len(c.Below) > 0 {
		pageHeight += plotDistance
	}
	v.put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui,'Segoe UI',Helvetica,Arial,'DejaVu Sans',sans-serif" font-size="13">`, width, pageHeight)
	v.put(`<title>%s</title><desc>%s</desc><style>%s</style>`, escape(c.Title), escape(c.Subtitle), darkStyle)
	v.put(`<rect class="page" x=".5" y=".5" width="%d" height="%d" rx="6" fill="#fff" stroke="#d1d9e0"/>`, width-1, pageHeight-1)
	v.put(`<text class="ink" x="20" y="30" fill="#1f2328" font-size="16" font-weight="bold">%s</text>`, escape(c.Title))
	v.label(20, 51, "start", c.Subtitle)
	v.plot(c)
	if len(c.Below) > 0 {
		v.put(`<g transform="translate(0 %d)">`, plotDistance)
		v.plot(Chart{Unit: c.Unit, Origin: c.Origin, Lines: c.Below})
		v.put(`</g>`)
	}
	v.put(`</svg>`)
	return v.Bytes()
}

// plot draws a chart's axes, legend, spans, lines and marks.
func (v *canvas) plot(c Chart) {
	v.axes = c.axes()
	v.label(20, top-16, "start", c.Unit)
	v.legend(c.Lines)

	for i := 0.0; i*v.step < v.top+v.step/2; i++ {
		y := v.y(i * v.step)
		v.put(`<path class="grid" d="M%g %.1fH%g" stroke="#e4e8ec"/>`, left, y, right)
		v.label(left-8, y+4, "end", valueLabel(i*v.step))
	}
	for at, label := range v.timeTicks(c.Origin) {
		v.put(`<path d="M%.1f %gv5" stroke="%s"/>`, v.x(at), bottom, Gray)
		v.label(v.x(at), bottom+21, "middle", label)
	}
	for _, s := range c.Spans {
		from, to := v.x(min(s.From, s.To)), v.x(max(s.From, s.To))
		v.put(`<rect x="%.1f" y="%g" width="%.1f" height="%g" fill="%s" fill-opacity=".18"/>`, from, top, max(to-from, 1), bottom-top, Gray)
		v.centered((from+to)/2, top+16, s.Name)
	}
	for _, l := range c.Lines {
		v.stroke(l, v.path(l.Points))
	}
	for _, m := range c.Marks {
		if m.known() {
			v.put(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, v.x(m.At), v.y(m.Value), m.Color.attribute())
			v.centered(v.x(m.At), v.y(m.Value)-10, m.Name)
		}
	}
}

func (v *canvas) put(format string, args ...any) { fmt.Fprintf(v, format+"\n", args...) }

func (v *canvas) label(x, y float64, anchor, text string) {
	if text != "" {
		v.put(`<text class="soft" x="%.1f" y="%.1f" text-anchor="%s" fill="#59636e">%s</text>`, x, y, anchor, escape(text))
	}
}

// centered writes a label as near to x as the plot's edges allow.
func (v *canvas) centered(x, y float64, text string) {
	half := textWidth(text) / 2
	v.label(min(max(x, left+half), right-half), y, "middle", text)
}

// legend ends at the plot's right edge.
func (v *canvas) legend(lines []Line) {
	x := right
	for i := len(lines) - 1; i >= 0; i-- {
		if l := lines[i]; l.Name != "" {
			x -= textWidth(l.Name)
			v.label(x, top-16, "start", l.Name)
			v.stroke(l, fmt.Sprintf("M%.1f %gh22", x-28, top-20))
			x -= 44
		}
	}
}

func (v *canvas) stroke(l Line, path string) {
	dashes := ""
	if l.Dashed {
		dashes = ` stroke-dasharray="4 5"`
	}
	v.put(`<path d="%s" fill="none" stroke="%s" stroke-width="2" stroke-linejoin="round" stroke-linecap="round"%s/>`, path, l.Color.attribute(), dashes)
}

func (v *canvas) path(points []Point) string {
	var path strings.Builder
	joined := false
	for _, p := range thin(points, func(p Point) int { return int(v.x(p.At)) }) {
		switch {
		case !p.known():
		case joined:
			fmt.Fprintf(&path, "L%.1f %.1f", v.x(p.At), v.y(p.Value))
		default: // h0 makes a dot of a point that stands alone
			fmt.Fprintf(&path, "M%.1f %.1fh0", v.x(p.At), v.y(p.Value))
		}
		joined = p.known()
	}
	return path.String()
}

func (c Color) attribute() string { return escape(string(cmp.Or(c, Gray))) }

func textWidth(text string) float64 { return letterWidth * float64(utf8.RuneCountInString(text)) }

func escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // a strings.Builder takes everything
	return escaped.String()
}

"""An SVG of small bar charts, one for each workload. Each has its own linear scale, from zero."""

from html import escape

COLUMNS, WIDTH, MARGIN, HEADING = 3, 310, 16, 36
LABEL, BAR, ROW = 96, 132, 20
COLOURS = {"agentkit": "#0b63ce", "floor": "#c9ced6", "floor-sse": "#c9ced6"}
PEER = "#77808c"


def draw(title, panels):
    """`panels` maps a heading to its bars, each (library, value, the value as text)."""
    height = 44 + ROW * max(map(len, panels.values()), default=0)
    size = (2 * MARGIN + COLUMNS * WIDTH, MARGIN + HEADING + height * -(-len(panels) // COLUMNS))
    shapes = ['<rect width="100%" height="100%" fill="#fff"/>', _text(MARGIN, 28, title, size=15, bold=True)]
    for place, (heading, bars) in enumerate(panels.items()):
        x, y = MARGIN + WIDTH * (place % COLUMNS), MARGIN + HEADING + 12 + height * (place // COLUMNS)
        shapes.append(_text(x, y, heading, size=13, bold=True))
        longest = max(value for _, value, _ in bars)
        for library, value, label in sorted(bars, key=lambda bar: bar[1]):
            y += ROW
            length, ours = max(1, BAR * value / longest), library == "agentkit"
            shapes += [
                _text(x, y, library, bold=ours),
                f'<rect x="{x + LABEL}" y="{y - 11}" width="{length:.1f}" height="13" '
                f'fill="{COLOURS.get(library, PEER)}"/>',
                _text(x + LABEL + length + 5, y, label, bold=ours),
            ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{size[0]}" height="{size[1]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" fill="#1f2328">'
    )
    return "\n".join([opening, f"<title>{escape(title)}</title>", *shapes, "</svg>\n"])


def _text(x, y, words, *, size=12, bold=False):
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y}" font-size="{size}"{weight}>{escape(words)}</text>'

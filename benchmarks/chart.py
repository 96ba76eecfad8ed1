"""The chart of docs/performance.md: how many times faster than its yardstick each work is."""

import math
from html import escape

LEFT, DECADE, ROW = 500, 130, 26
FONT = 'font-family="sans-serif" font-size="14"'


def svg(ratios: dict[str, float]) -> str:
    height, parts = ROW * len(ratios) + 44, []
    for mark in (1, 10, 100):
        x = LEFT + DECADE * math.log10(mark)
        parts.append(f'<path d="M{x:.0f} 8V{height - 28}" stroke="#d0d7de"/>')
        label = "as fast" if mark == 1 else f"{mark}x faster"
        parts.append(
            f'<text x="{x:.0f}" y="{height - 10}" text-anchor="middle" fill="#57606a">{label}</text>'
        )
    for row, (label, ratio) in enumerate(ratios.items()):
        y, length = 12 + ROW * row, DECADE * math.log10(ratio)
        colour = "#1a7f64" if ratio >= 1 else "#bc4c00"
        digits = ".2g" if ratio < 10 else ".0f"
        parts += [
            f'<text x="{LEFT - 60}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<path d="M{LEFT} {y}h{length:.0f}v17H{LEFT}z" fill="{colour}"/>',
            f'<text x="{LEFT + max(0, length) + 6:.0f}" y="{y + 13}">{ratio:{digits}}x</text>',
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {height}" {FONT}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])

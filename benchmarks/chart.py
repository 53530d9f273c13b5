"""A bar for each speed that was measured beside a peer."""

from collections.abc import Sequence
from html import escape

from benchmarks.table import Row

PEERS = ("model_signing", "Envio", "Ponder", "Cisco")

_LEFT, _BARS, _ROW = 330, 360, 40


def compute_speedup(row: Row) -> float:
    """Return how many times faster than its baseline the row's measurement is."""
    return row.ratio if row.bound == ">=" else 1 / row.ratio


def render_chart(rows: Sequence[Row]) -> str:
    """Return an SVG bar chart of the timed rows whose baseline is a peer."""
    timed = [row for row in rows if row.unit.endswith("/s") or row.unit == "s"]
    peer_rows = [row for row in timed if any(peer in row.baseline_name for peer in PEERS)]
    unit = _BARS / max(1, *map(compute_speedup, peer_rows), 1)
    height = 56 + _ROW * len(peer_rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the peer (dashed: equal)</text>',
    ]
    for index, row in enumerate(peer_rows):
        top, width = 44 + _ROW * index, unit * compute_speedup(row)
        parts += [
            f'<text x="12" y="{top + 11}">{_escape_label(row.workload)}</text>',
            f'<text x="12" y="{top + 26}" fill="#59636e">{_escape_label(row.baseline_name)}</text>',
            f'<rect x="{_LEFT}" y="{top + 2}" width="{width:.0f}" height="22" fill="#4f5bd5"/>',
            f'<text x="{_LEFT + width + 6:.0f}" y="{top + 18}">{compute_speedup(row):.1f}x</text>',
        ]
    line = f'<path d="M{_LEFT + unit:.0f} 38V{height - 12}" stroke="#1f2328" stroke-dasharray="3"/>'
    return "\n".join([*parts, line, "</svg>\n"])


def _escape_label(label: str) -> str:
    return escape(label.replace("`", ""))

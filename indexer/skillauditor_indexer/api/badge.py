"""Renders the README badge, which contains no text from the skill."""

from skillauditor.decision import Decision, Status

_COLORS: dict[Status, str] = {
    "verified": "#1a7f37",
    "review": "#9a6700",
    "unsafe": "#cf222e",
    "revoked": "#cf222e",
}
_GRAY = "#6e7781"
_LABEL, _LABEL_WIDTH = "skill audit", 70


def render_badge(decision: Decision) -> bytes:
    """Return the SVG badge for `decision`."""
    status = decision.status
    text = f"verified {decision.score}" if status == "verified" else status
    width = 14 + round(6.2 * len(text))
    color = _COLORS.get(status, _GRAY)
    total_width = _LABEL_WIDTH + width
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{total_width}" height="20" role="img"'
        f' aria-label="{_LABEL}: {text}"><title>{_LABEL}: {text}</title>'
        f'<clipPath id="c"><rect width="{total_width}" height="20" rx="3"/></clipPath>'
        f'<g clip-path="url(#c)"><rect width="{_LABEL_WIDTH}" height="20" fill="#424a53"/>'
        f'<rect x="{_LABEL_WIDTH}" width="{width}" height="20" fill="{color}"/></g>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11"'
        f' text-anchor="middle"><text x="{_LABEL_WIDTH / 2}" y="14">{_LABEL}</text>'
        f'<text x="{_LABEL_WIDTH + width / 2}" y="14">{text}</text></g></svg>'
    ).encode()

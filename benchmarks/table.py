"""Results, their targets, and the table that shows them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Row(NamedTuple):
    """One result. Its ratio to the baseline must be at most, or at least, `target`."""

    workload: str
    measured_value: float
    baseline_name: str
    """The peer, the baseline or the limit."""
    baseline_value: float
    unit: str
    """`s` is scaled to fit; any other is printed as it is."""
    bound: Literal["<=", ">="]
    target: float

    @property
    def ratio(self) -> float:
        """The measured value divided by the baseline."""
        return self.measured_value / self.baseline_value

    @property
    def is_target_met(self) -> bool:
        """Whether the ratio is within its bound."""
        return self.ratio <= self.target if self.bound == "<=" else self.ratio >= self.target


def render_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table of `rows`, aligned for the terminal."""
    lines = [("Work", "Ours", "Peer or baseline", "Ratio", "Target", "Met")]
    lines += [
        (
            row.workload,
            _format_value(row.measured_value, row.unit),
            f"{row.baseline_name}: {_format_value(row.baseline_value, row.unit)}",
            f"{row.ratio:.3g}",
            f"{row.bound} {row.target:g}",
            "yes" if row.is_target_met else "NO",
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    cells = [list(map(str.ljust, line, widths, strict=True)) for line in lines]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _format_value(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"

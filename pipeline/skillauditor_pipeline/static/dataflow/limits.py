"""Limits on the work and the recursion depth of an analysis."""

from typing import NamedTuple

# Each level takes at most 4 Python frames, so this limit is reached before Python's default
# recursion limit of 1,000. Results must not depend on that limit, which any import can change:
# importing eth_account raises it to 100,000.
MAX_RECURSION_DEPTH = 200


class AnalysisLimits(NamedTuple):
    """The limits that differ between an audit and permission inference."""

    budget_multiplier: int
    """Scales the budget for generated code and repeated function visits."""
    max_function_visits: int
    """How many times a Python or JavaScript function is analyzed."""
    max_shell_function_revisits: int
    """How many times a shell function is analyzed again after its definition."""
    max_program_names: int
    """How many of the possible values of a command's first word are analyzed."""


class DepthGuard:
    """A reentrant context manager whose value is True past `MAX_RECURSION_DEPTH`.

    The caller then skips the subtree. The guard does not raise, so that one deeply nested
    expression cannot prevent the analysis of the rest of a file.
    """

    def __init__(self) -> None:
        self._depth = self.overflow_count = 0

    def __enter__(self) -> bool:
        self._depth += 1
        if is_too_deep := self._depth > MAX_RECURSION_DEPTH:
            self.overflow_count += 1
        return is_too_deep

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self._depth -= 1

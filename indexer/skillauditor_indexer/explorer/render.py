"""The Jinja environment and its filters. Templates are compiled on first use."""

import time
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from skillauditor.reports.models import SEVERITIES, Finding
from skillauditor.util.text import escape_unprintable, format_count, format_duration
from skillauditor_indexer.api.models import SkillQuery
from skillauditor_indexer.explorer.escaping import (
    escape_invisible_characters,
    escape_untrusted_html,
)


def render_template(template: str, values: Mapping[str, object]) -> str:
    """Render `template` with `values`."""
    return _JINJA.get_template(f"{template}.html").render(values)


def _finalize_value(value: object) -> object:
    """Escape invisible characters in every value, even without the `untrusted` filter."""
    return (
        escape_invisible_characters(value)
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


def _abbreviate_hex(value: str) -> str:
    return f"{value[:10]}…{value[-6:]}"


def _format_size(byte_count: int) -> str:
    for unit, size in (("MB", 10**6), ("kB", 10**3)):
        if size <= byte_count < 10**12:
            return f"{byte_count / size:,.1f} {unit}"
    return f"{escape_unprintable(str(byte_count), 16)} B"


def _sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity))


def _build_page_url(query: SkillQuery, page: int) -> Markup:
    fields = {name: getattr(query, name) for name in ("q", "verdict", "trust", "auditor", "limit")}
    parameters = {name: value for name, value in fields.items() if value}
    return Markup.escape("/?" + urlencode(parameters | {"page": page}))


_JINJA = Environment(
    loader=PackageLoader("skillauditor_indexer.explorer"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize_value,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_JINJA.filters.update(
    age=lambda timestamp: format_duration(time.time() - timestamp),
    untrusted=escape_untrusted_html,
    number="{:,}".format,
    page_url=_build_page_url,
    plural=format_count,
    short=_abbreviate_hex,
    size=_format_size,
    worst_first=_sort_by_severity,
)

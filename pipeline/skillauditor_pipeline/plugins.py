"""Loads pipelines from entry points by name."""

import os
from collections.abc import Sequence
from importlib.metadata import entry_points

from skillauditor.errors import ConfigError, SkillAuditorError
from skillauditor.util.text import escape_unprintable
from skillauditor_pipeline.interface import Pipeline

ENTRY_POINT_GROUP = "skillauditor.pipelines"


def get_default_pipeline_names() -> list[str]:
    """Return `four-stage` if a model is configured, and otherwise `static`."""
    return ["four-stage" if os.environ.get("SKILLAUDITOR_MODEL") else "static"]


def load_pipeline(name: str) -> Pipeline:
    """Instantiate the pipeline `NAME` or `NAME:ARGUMENT`. Raises `ConfigError` on failure."""
    entry_point_name, colon, argument = name.partition(":")
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if entry_point_name not in installed.names:
        installed_names = ", ".join(sorted(installed.names))
        raise ConfigError(
            f"no pipeline '{escape_unprintable(entry_point_name, 60)}' is installed; "
            f"there are: {installed_names}"
        )
    try:
        pipeline: Pipeline = installed[entry_point_name].load()(*([argument] if colon else []))
        if not isinstance(pipeline.version, str):
            raise TypeError("its version is not a string")
    except SkillAuditorError:
        raise
    except Exception as error:
        raise ConfigError(
            f"the pipeline '{entry_point_name}' cannot start: {escape_unprintable(repr(error))}"
        ) from error
    return pipeline


def load_pipelines(names: Sequence[str]) -> dict[str, Pipeline]:
    """Load `names`, or the default pipeline if it is empty. Raises `ConfigError` on failure."""
    return {name: load_pipeline(name) for name in names or get_default_pipeline_names()}

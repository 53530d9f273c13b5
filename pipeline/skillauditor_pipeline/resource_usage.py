"""The resources that a skill uses: the static analyzer's output, and manifest inference's input."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Place(NamedTuple):
    """A source location in a skill. `line` starts at 1."""

    file: str
    line: int


class ResourceUsage(NamedTuple):
    """The resources that a skill's text uses, each with the location of its first use.

    `*` represents text that is known only at run time. A written path that ends in `/` is a
    directory. The skill may also use resources that static analysis cannot detect.
    """

    hosts: dict[str, Place]
    variables: dict[str, Place]
    programs: dict[str, Place]
    reads: dict[str, Place]
    writes: dict[str, Place]
    unexamined: dict[str, str]
    """The files that were not fully analyzed, each with the reason."""
    commands: tuple[tuple[str, Place], ...] = ()
    """Each command line: a program and its arguments."""
    shell: Place | None = None
    """The location of the first command in the instructions that requires a shell."""
    probes: Mapping[str, Place] = MappingProxyType({})
    """Paths that are only tested for existence, or are passed to an unknown program or function."""
    homes: Mapping[str, Place] = MappingProxyType({})
    """Paths under `~` that the code constructs, whether or not an access was detected."""

"""An Ape plugin that supplies the solc, OpenZeppelin and Anvil that this checkout pins."""

from collections.abc import Iterator

from ape.plugins import register
from ape.plugins.project import DependencyPlugin

from ape_skillauditor import toolchain

# Ape has no start-up hook. It imports plugins before it compiles or connects.
toolchain.export_environment()
toolchain.clear_unpacked_dependencies()


@register(DependencyPlugin)
def dependencies() -> Iterator[tuple[str, type]]:
    """Register the `locked_npm` dependency type. Ape requires this function name."""
    yield "locked_npm", toolchain.LockedNpmDependency

"""Tells Hatchling that the wheel holds compiled code."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import (  # type: ignore[import-not-found]
    BuildHookInterface,
)


class Compiled(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Python takes the module of its own version if there is one, and else the stable ABI's.
        build_data.update(tag="cp310-abi3-linux_x86_64", pure_python=False)

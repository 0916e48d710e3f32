"""The wheel and the source distribution. pyproject.toml says what they hold."""

import shutil
from pathlib import Path

from tools.package.project import RELEASE, run

TARGETS = ["//cli:shardwise", "//python:modules"]
PLATFORM = "manylinux_2_35_x86_64"


def repair(wheel: Path, *options: str) -> Path:
    """A wheel that carries, under unique names, each library that a machine of PLATFORM may lack.
    It stops if a binary asks more of the others than PLATFORM promises."""
    folder = wheel.parent / "repaired"
    # The start-up code of conda-forge's glibc marks every program as needing x86-64-v2.
    platform = ("--plat", PLATFORM, "--only-plat", "--disable-isa-ext-check")
    run("auditwheel", "repair", *platform, "--strip", "--wheel-dir", folder, *options, wheel)
    (repaired,) = folder.iterdir()
    return repaired


def write_wheel(stage: Path, output: Path) -> Path:
    run("hatchling", "build", "--target", "wheel", "--directory", stage)
    wheel = repair(next(stage.iterdir()))
    return Path(shutil.move(wheel, output / wheel.name))


def write_sdist(stage: Path, output: Path) -> Path:
    run("hatchling", "build", "--target", "sdist", "--directory", output.resolve())
    return output / f"{RELEASE}.tar.gz"

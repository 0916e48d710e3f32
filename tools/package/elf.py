"""Frees programs and shared objects from the build environment."""

import os
import re
import subprocess
from pathlib import Path

from tools.package.project import ENVIRONMENT, copy

PLATFORM = "manylinux_2_35_x86_64"
# The libraries that such a machine has, and the newest versions of their symbols.
SYSTEM_LIBRARY = re.compile(r"(ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+))\.so\.\d")
NEWEST_SYMBOLS = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_platform(file: Path) -> None:
    """Stops if the file asks more of a machine than PLATFORM promises."""
    headers = run("x86_64-conda-linux-gnu-objdump", "--private-headers", file)
    for family, version in re.findall(r" ([A-Z]+)_([\d.]+)$", headers, re.MULTILINE):
        newest = NEWEST_SYMBOLS.get(family)
        if newest and tuple(map(int, version.split("."))) > newest:
            raise SystemExit(f"{file.name} needs {family}_{version}, which {PLATFORM} lacks")


def copy_stripped(source: Path, target: Path, libraries: Path) -> None:
    """Copies a binary, and makes it look for its libraries in that folder."""
    copy(source, target)
    run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", target)
    # Unlike a RUNPATH, an RPATH leaves in force that of a conda Python. The libstdc++ that we load
    # is then the one that its other packages need.
    path = "$ORIGIN/" + os.path.relpath(libraries, target.parent)
    run("patchelf", "--force-rpath", "--set-rpath", path, target)


def bundle(source: Path, target: Path, libraries: Path) -> None:
    """Copies a binary, and puts in `libraries` whatever it loads that a machine may lack."""
    if target.exists():
        return
    copy_stripped(source, target, libraries)
    check_platform(target)
    for name in run("patchelf", "--print-needed", target).split():
        if not SYSTEM_LIBRARY.fullmatch(name):
            bundle(ENVIRONMENT / "lib" / name, libraries / name, libraries)

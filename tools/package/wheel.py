"""The wheel, with the Python package and the program, and the source distribution."""

import base64
import hashlib
import shutil
import tarfile
import zipfile
from pathlib import Path

from tools.package import elf
from tools.package.project import BUILT, LICENSES, PROJECT, RELEASE, ROOT, copy, metadata

TARGETS = ["//cli:shardwise", "//python:shardwise/_native.so"]
# tools/bazel/deps.BUILD builds the module for this stable ABI.
TAG = f"cp312-abi3-{elf.PLATFORM}"


def stage_package(stage: Path) -> None:
    sources = ROOT / "python"
    for file in sources.rglob("*"):
        if file.suffix in (".py", ".pyi", ".typed"):
            copy(file, stage / file.relative_to(sources))
    package = stage / "shardwise"
    libraries = stage / "shardwise.libs"
    elf.bundle(BUILT / "python/shardwise/_native.so", package / "_native.abi3.so", libraries)
    elf.bundle(BUILT / "cli/shardwise", package / "bin/shardwise", libraries)


def stage_info(info: Path) -> None:
    shutil.copytree(LICENSES, info / "licenses")
    (info / "METADATA").write_text(metadata())
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: shardwise\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )
    scripts = "".join(f"{name} = {entry}\n" for name, entry in PROJECT["scripts"].items())
    (info / "entry_points.txt").write_text("[console_scripts]\n" + scripts)


def record_line(file: Path, stage: Path) -> str:
    data = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{file.relative_to(stage)},sha256={digest},{len(data)}\n"


def write_wheel(stage: Path, output: Path) -> Path:
    info = stage / f"{RELEASE}.dist-info"
    stage_package(stage)
    stage_info(info)
    files = [file for file in stage.rglob("*") if file.is_file()]
    files.sort(key=lambda file: (file.is_relative_to(info), file))
    record = info / "RECORD"
    lines = [record_line(file, stage) for file in files]
    record.write_text("".join(lines) + f"{record.relative_to(stage)},,\n")
    wheel = output / f"{RELEASE}-{TAG}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in [*files, record]:
            archive.write(file, file.relative_to(stage))
    return wheel


def write_sdist(stage: Path, output: Path) -> Path:
    (stage / "PKG-INFO").write_text(metadata())
    sdist = output / f"{RELEASE}.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        archive.add(stage / "PKG-INFO", f"{RELEASE}/PKG-INFO")
        for name in elf.run("git", "-C", ROOT, "ls-files", "-z").split("\0")[:-1]:
            archive.add(ROOT / name, f"{RELEASE}/{name}")
    return sdist

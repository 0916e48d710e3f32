"""The tarball: the program, and the libraries with their headers."""

import re
import shutil
import tarfile
from pathlib import Path

from tools.package import wheel
from tools.package.project import BUILT, LICENSES, RELEASE, ROOT, VERSION, copy, run

ENVIRONMENT = Path(run("tools/env/prefix.sh", "build"))
SHARED = "libshardwise.so.1"
ARCHIVES = ["shardwise_engine", "shardwise_prover"]
TARGETS = ["//cli:shardwise", f"//api:{SHARED}", *(f"//tools/package:{name}" for name in ARCHIVES)]

# As docs/embedding.md lists them. What they include comes along.
PUBLIC_HEADERS = [
    "api/engine.h",
    "api/layouts.h",
    "api/questions.h",
    "api/rules.h",
    "api/validation.h",
    "api/version.h",
    # 0.1.0 listed this too, and none of the above includes it.
    "engine/op/infer.h",
]


def stage_header(name: str, include: Path) -> None:
    if name.startswith("absl/") or (include / name).exists():
        return
    text = copy(ROOT / name, include / name).read_text()
    for included in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
        stage_header(included, include)


def stage_headers(include: Path) -> None:
    # Apart from the rest, so that a user of the C ABI does not see our Abseil.
    copy(ROOT / "api/shardwise.h", include / "shardwise.h")
    for name in PUBLIC_HEADERS:
        stage_header(name, include / "shardwise")
    shutil.copytree(ENVIRONMENT / "include/absl", include / "shardwise/absl")


def stage_with_libraries(stage: Path, binaries: dict[str, Path]) -> None:
    """Copies binaries, and puts in lib/shardwise what they load.

    auditwheel takes nothing but wheels, so they pass through one. Its name, "lib", is where the
    folder of libraries starts.
    """
    carrier = stage.with_name("lib-0")
    for name, source in binaries.items():
        copy(source, carrier / name)
    info = carrier / "lib-0.dist-info"
    info.mkdir()
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n")
    run("wheel", "pack", carrier, "--dest-dir", stage.parent)
    repaired = wheel.repair(next(stage.parent.glob("*.whl")), "--lib-sdir", "/shardwise")
    run("wheel", "unpack", repaired, "--dest", stage.parent)
    shutil.rmtree(info)
    carrier.replace(stage)


def stage_binaries(stage: Path) -> None:
    shipped = {"bin/shardwise": BUILT / "cli/shardwise", f"lib/{SHARED}": BUILT / "api" / SHARED}
    stage_with_libraries(stage, shipped)
    (stage / "lib/libshardwise.so").symlink_to(SHARED)
    for name in ARCHIVES:
        copy(BUILT / f"tools/package/lib{name}.a", stage / f"lib/lib{name}.a").chmod(0o644)
    # The archives need a libstdc++ as new as their compiler. Only their users load this one.
    runtime = stage / "lib/shardwise/runtime/libstdc++.so.6"
    run("strip", "--strip-unneeded", copy(ENVIRONMENT / "lib" / runtime.name, runtime))


def stage_build_files(lib: Path) -> None:
    """Fills in the files for CMake and pkg-config, which templates/ holds in their places."""
    abseil = " ".join(f"-l:{file.name}" for file in sorted(lib.glob("shardwise/libabsl_*")))
    templates = ROOT / "tools/package/templates"
    for template in templates.rglob("*.in"):
        target = copy(template, lib / template.relative_to(templates).with_suffix(""))
        text = target.read_text()
        target.write_text(text.replace("@VERSION@", VERSION).replace("@ABSEIL@", abseil))


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_tarball(stage: Path, output: Path) -> Path:
    stage_binaries(stage)
    stage_headers(stage / "include")
    stage_build_files(stage / "lib")
    shutil.copytree(LICENSES, stage / "share/licenses/shardwise")
    tarball = output / f"{RELEASE}-linux-x86_64.tar.gz"
    with tarfile.open(tarball, "w:gz", compresslevel=6) as archive:
        archive.add(stage, RELEASE, filter=without_owner)
    return tarball

"""Builds packages, and prints their paths."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from tools.package import tarball, wheel
from tools.package.project import ROOT

KINDS = {
    "wheel": (wheel.TARGETS, wheel.write_wheel),
    "tarball": (tarball.TARGETS, tarball.write_tarball),
    "sdist": ([], wheel.write_sdist),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument("kinds", nargs="*", choices=KINDS, help="default: wheel and tarball")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="default: dist/")
    options = parser.parse_args()
    chosen = [KINDS[kind] for kind in options.kinds or ["wheel", "tarball"]]

    targets = [target for needed, _ in chosen for target in needed]
    if targets and (status := subprocess.call([ROOT / "dev", "build", *targets])):
        raise SystemExit(status)
    os.umask(0o022)
    options.output.mkdir(parents=True, exist_ok=True)
    for _, write in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            stage = Path(scratch, "stage")
            stage.mkdir()
            print(write(stage, options.output))


main()

"""The build backend (PEP 517) that pip calls. It leaves the work to `./dev package`."""

import subprocess
import tempfile
from pathlib import Path
from shutil import move

ROOT = Path(__file__).resolve().parents[2]


def _package(kind: str, folder: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["bash", ROOT / "dev", "package", kind, "--output", scratch], check=True)
        (package,) = Path(scratch).iterdir()
        move(package, Path(folder, package.name))
        return package.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    try:
        return _package("wheel", wheel_directory)
    finally:
        # pip builds in a clone that it then deletes, so nothing else would stop this server.
        subprocess.run(["bash", ROOT / "dev", "bazel", "shutdown"], check=False)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    return _package("sdist", sdist_directory)

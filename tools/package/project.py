"""What the packages are made from."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "bazel-bin"
# The build environment, whose Python runs this.
ENVIRONMENT = Path(sys.prefix)
LICENSES = ROOT / "tools/package/licenses"

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION: str = re.findall(r'kVersion = "(.*)"', (ROOT / "api/version.h").read_text())[0]
RELEASE = f"shardwise-{VERSION}"


def copy(source: Path, target: Path) -> Path:
    """Copies a file, following links, and makes the copy writable."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    return target


def metadata() -> str:
    """The core metadata of a Python distribution."""
    lines = [
        "Metadata-Version: 2.2",
        f"Name: {PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {name}" for name in PROJECT.get("dependencies", [])),
    ]
    for extra, names in PROJECT["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {name}; extra == "{extra}"' for name in names]
    return "\n".join(lines) + "\n"

"""What the packages are made from."""

import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "bazel-bin"
LICENSES = ROOT / "tools/package/licenses"

VERSION: str = re.findall(r'kVersion = "(.*)"', (ROOT / "api/version.h").read_text())[0]
RELEASE = f"shardwise-{VERSION}"


def copy(source: Path, target: Path) -> Path:
    """Copies a file, following links, and makes the copy writable."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    return target


def run(*command: str | Path) -> str:
    """Runs a program in the repository's root, and shows what it reported only if it fails."""
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout.strip()

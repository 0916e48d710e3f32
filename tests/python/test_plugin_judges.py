"""A quick, seeded slice of each of the plug-in's benchmarks. Each fails as the whole one would."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT

SLICES = {
    "opinfo": "--seed 7 --share 0.03 --samples 1",
    "everyday": "--only plugin bits_of_product local_map_on_picked_rows",
    "training": "moe_grouped",
}


@pytest.mark.parametrize("name", SLICES)
def test_a_slice(name):
    path = os.pathsep.join([str(ROOT), str(ROOT / "python")])
    done = subprocess.run(
        [sys.executable, "-m", f"bench.drop_in.{name}", *SLICES[name].split()],
        env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "With the plug-in" in done.stdout

import subprocess
import sys

import pytest
from harness import HERE


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_the_required_client_scenarios(revision, tmp_path):
    driver = f"{sys.executable} {HERE / 'conformance_driver.py'}"
    command = ["conformance", "client", "--command", driver, "--requirements", revision, "--timeout", "120000"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-6000:]

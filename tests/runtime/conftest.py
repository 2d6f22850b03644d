import os
import subprocess
import sys

import pytest

CHOICES = ("CONVSEL_DEVICE", "PYOPENCL_CTX", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")


@pytest.fixture
def run():
    """Runs a script in a new Python, where no variable chooses a device or a driver's cache."""

    def run(script, **variables):
        environment = {name: value for name, value in os.environ.items() if name not in CHOICES}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    return run

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("CONVSEL_CACHE_DIR", str(Path(tempfile.gettempdir()) / "convsel-tests"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def device():
    """The OpenCL device under test. Without one, kernel tests fail."""
    import convsel

    found = convsel.ConvolutionLayer().device
    assert found.queue is not None, "the tests need an OpenCL device, not NumPy"
    return found

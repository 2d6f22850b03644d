import pytest

import convsel
from tests.cases import data, problem


class Case:
    """One small convolution, so that the tests of the layer share their kernels."""

    problem = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1")
    pads = convsel.PadStrideInfo(1, 1, 1, 1)

    def __init__(self, device):
        self.device = device
        self.x, self.w, self.b = data(self.problem)

    def layer(self, *tensors, **keywords):
        keywords = {"conv_info": self.pads, "device": self.device} | keywords
        return convsel.configure(*(tensors or (self.x, self.w, self.b)), **keywords)

    def tensor(self, values):
        return convsel.Tensor.from_numpy(values, device=self.device)

    def check(self, y, **changed):
        convsel.testing.assert_close(
            y, self.problem, **{"x": self.x, "w": self.w, "b": self.b} | changed
        )


@pytest.fixture(params=["opencl", "numpy"])
def case(request, device):
    return Case(device if request.param == "opencl" else convsel.ConvolutionLayer("numpy").device)


@pytest.fixture
def opencl_case(device):
    return Case(device)

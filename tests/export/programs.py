"""Building and running exported C."""

import os
import subprocess

import numpy as np

from tests.frontends.onnx.graphs import model_of

WARNINGS = "-Wall -Wextra -pedantic -Werror"
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
STRICT = f"CFLAGS=-g {WARNINGS} {SANITIZERS}"
X = np.random.default_rng(0).standard_normal((1, 8, 6, 6), np.float32)


def pointwise(activation="Relu"):
    text = f"(float[1,8,6,6] x) => (float[1,8,6,6] y) {{ c = Conv (x, w) y = {activation} (c) }}"
    return model_of(text, w=(8, 8, 1, 1))


def execute(program, *arguments, stdin=None, **variables):
    """Run on PoCL. The drivers keep memory until the process ends, so leaks are not errors."""
    usual = {
        "CONVSEL_DEVICE": "pocl",
        "OCL_ICD_VENDORS": "pocl.icd",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    result = subprocess.run(
        [program, *arguments],
        env=os.environ | usual | variables,
        stdin=stdin,
        capture_output=True,
        text=True,
    )
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
    return result

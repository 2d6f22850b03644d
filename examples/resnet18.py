"""Classify a photograph with ResNet-18, wholly on an OpenCL device."""

import argparse

import numpy as np
import onnxruntime
from resnet18_model import CAT_CLASSES, photograph, resnet18

import convsel.onnx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photo", nargs="?", type=photograph, default="", help="by default, a cat")
parser.add_argument("--dtype", choices=("f32", "f16", "int8"), default="f32")
options = parser.parse_args()
model, feed = resnet18(options.dtype, options.photo), {"photo": options.photo}

session = convsel.onnx.InferenceSession(model)
(odds,) = session.run(None, feed)[0]
print(session.report, end="\n\n")
for index in np.argsort(-odds)[:3].tolist():
    print(f"ImageNet class {index} {CAT_CLASSES.get(index, '')}: {odds[index]:.1%}")

(expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
difference = abs(odds - expected).max()
print(f"ONNX Runtime's top class is {expected.argmax()}; the odds differ by {difference:.1e}")

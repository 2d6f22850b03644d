"""Read the text in images of different sizes with RapidOCR, on ONNX Runtime and on convsel.

`make .venv/pipelines.installed` installs what this needs.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image
from rapidocr_onnxruntime import RapidOCR
from rapidocr_onnxruntime.utils import infer_engine
from skimage import data

import convsel.onnx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="*", type=Path, help="by default, some of scikit-image's")
images: dict[str, Any] = {}
for path in parser.parse_args().images:
    try:
        images[str(path)] = np.asarray(Image.open(path).convert("RGB"))[..., ::-1].copy()
    except OSError as error:
        parser.error(f"cannot read {path} as an image: {error}")
page = data.page()
images = images or {"page": page, "heading": page[:90, :320], "handwriting": data.text()}

readers = {}
for side, module in (("ONNX Runtime", onnxruntime), ("convsel", convsel.onnx)):
    infer_engine.InferenceSession = module.InferenceSession  # the only change that RapidOCR needs
    start = time.perf_counter()
    readers[side] = RapidOCR()
    readers[side](page[20:170, 10:])
    print(f"{side} is ready after {time.perf_counter() - start:.1f} s")

for name, image in images.items():
    print(f"\n{name}, {image.shape[1]}x{image.shape[0]}")
    texts = []
    for side, read in readers.items():
        time.sleep(0.2)  # The other side's threads go on spinning for a while.
        start = time.perf_counter()
        texts.append([text for _, text, _ in read(image)[0] or ()])
        print(f"  {side}: {1e3 * (time.perf_counter() - start):.0f} ms")
    print(
        "  Both read:" if texts[0] == texts[1] else f"  ONNX Runtime reads {texts[0]}, and convsel:"
    )
    for line in texts[1] or ["no text"]:
        print(f"    {line}")

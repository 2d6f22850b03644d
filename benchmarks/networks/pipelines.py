"""Real programs with their session's class replaced, and inputs for them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_PROSE = (
    "the quick brown fox jumps over a lazy dog while seven bright green parrots watch from the old"
    " stone bridge and every morning people walk along that river to buy fresh bread before work"
)


def reader(session_class: Any) -> Callable[[NDArray[Any]], list[str]]:
    """Return RapidOCR, as a function from a page to its lines of text."""
    from rapidocr_onnxruntime import RapidOCR

    with patch("rapidocr_onnxruntime.utils.infer_engine.InferenceSession", session_class):
        ocr = RapidOCR()
    return lambda page: [text for _, text, _ in ocr(page)[0] or ()]


def speaker(session_class: Any) -> Callable[[str], NDArray[Any]]:
    """Return Piper, as a function from text to samples. Its noise is off, so that runs agree."""
    from huggingface_hub import hf_hub_download
    from piper_tts import PiperVoice, SynthesisConfig

    model, config = (hf_hub_download("rhasspy/piper-voices", _VOICE + end) for end in ("", ".json"))
    with patch("onnxruntime.InferenceSession", session_class):
        voice = PiperVoice.load(Path(model), Path(config))
    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda text: np.concatenate([c.audio_float_array for c in voice.synthesize(text, quiet)])


def words(rng: np.random.Generator, count: int) -> str:
    """Return some words in a random order."""
    return " ".join(rng.choice(_PROSE.split(), count))


def draw_page(lines: list[str], width: int, height: int) -> NDArray[np.uint8]:
    """Return a white page with some lines of text on it."""
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (width, height), "white")
    for number, line in enumerate(lines):
        place = 20, 20 + number * (height - 40) // len(lines)
        ImageDraw.Draw(page).text(place, line, "black", ImageFont.load_default(28))
    return np.asarray(page)

"""Published weights from Hugging Face, loaded into the networks of `architectures.py`."""

import re
from typing import Any

from benchmarks.networks.architectures import NETWORKS

REPOSITORIES = {
    "resnet50": "microsoft/resnet-50",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "mobilenet_v3_small": "timm/mobilenetv3_small_100.lamb_in1k",
}
_TOP_LEVEL = ("resnet", "conv_stem", "bn1", "blocks", "conv_head", "bn2", "classifier")
_EXPANDING_BLOCK = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_reduce", "conv_expand", "conv_pwl")
_OTHER_BLOCK = ("conv", "conv_dw", "bn1", "conv_reduce", "conv_expand", "conv_pw", "bn2")


def load_trained(name: str) -> Any:
    """Return a network with its published weights. Layers are matched by the order they run in."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    tensors = load_file(hf_hub_download(REPOSITORIES[name], "model.safetensors"))
    published = {key.removesuffix(".weight") for key in tensors if key.endswith(".weight")}
    module = NETWORKS[name][0]()
    layers = [each for each in module.modules() if hasattr(each, "weight")]
    in_order = sorted(published, key=lambda prefix: _position(prefix, published))
    for layer, prefix in zip(layers, in_order, strict=True):
        layer.load_state_dict({key: tensors[f"{prefix}.{key}"] for key in layer.state_dict()})
    return module.eval()


def _position(layer: str, layers: set[str]) -> tuple[Any, ...]:
    """Return a key that sorts a checkpoint's layers into the order that they run in."""
    first, *rest = layer.split(".")
    numbers = [int(each) for each in re.findall(r"\.(\d+)", layer)]
    if first != "blocks":
        return _TOP_LEVEL.index(first), numbers[:2], layer
    expands = f"blocks.{numbers[0]}.{numbers[1]}.conv_pwl" in layers
    order = (*_EXPANDING_BLOCK, "bn3") if expands else _OTHER_BLOCK
    return _TOP_LEVEL.index(first), numbers, order.index(rest[-1])

"""Saved converted models: those of earlier releases open, and new ones use only public names."""

import io
import pickle
import pickletools

import pytest

import convsel
from tests.cases import DATA

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_numpy")]


def convsels_names_in(value):
    operations = pickletools.genops(pickle.dumps(value, protocol=2))
    names = {argument for operation, argument, _ in operations if operation.name == "GLOBAL"}
    return {name for name in names if name.startswith("convsel")}


def public_names():
    return {f"convsel.torch.nn {name}" for name in convsel.torch.nn.__all__}


def test_a_model_of_the_first_release_opens(torch):
    converted, x, expected = convsel.torch.load(DATA / "converted_v1.pt")
    torch.testing.assert_close(converted(x), expected)
    assert [bool(entry.method) for entry in convsel.torch.report(converted)] == [True, True, False]
    assert convsels_names_in(converted) <= public_names()


def test_models_of_the_second_release_open_with_their_options(torch):
    saved = convsel.torch.load(str(DATA / "converted_v2.pt"), map_location="cpu")
    frozen, trainable, x = saved["frozen"], saved["trainable"], saved["input"]
    torch.testing.assert_close(frozen(x), saved["output"])
    assert [bool(entry.method) for entry in convsel.torch.report(frozen)] == [True] * 7
    options = frozen[0]._convsel
    assert (options.device, options.enable_fast_math, options.freezing) == ("numpy", True, False)
    trainable(x).sum().backward()
    assert trainable[0].weight.grad.any()
    assert convsels_names_in(saved) <= public_names()


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
@pytest.mark.parametrize("way", ["torch.save", "torch.save's older format", "pickle"])
def test_a_new_model_has_only_public_names_and_opens(torch, way):
    from tests.frontends.pytorch.models import Doubled

    model = torch.nn.Sequential(Doubled(2, 2, 2), torch.nn.ConvTranspose1d(2, 2, 2))
    converted, x = convsel.torch.convert(model, freezing=True, torch_threads=1), torch.ones(1, 2, 5)
    expected, file = converted(x), io.BytesIO()
    assert set() < convsels_names_in(converted) <= public_names()
    if way == "pickle":
        pickle.dump(converted, file)
    else:
        torch.save(converted, file, _use_new_zipfile_serialization=way == "torch.save")
    loaded = convsel.torch.load(io.BytesIO(file.getvalue()))
    assert torch.equal(loaded(x), expected) and isinstance(loaded[0], Doubled)
    assert loaded.forward.module is loaded and loaded[0]._convsel.freezing


@pytest.mark.parametrize("length", [0, 3, 100, 5000])
def test_a_damaged_file_is_named(torch, tmp_path, length):
    (file := tmp_path / "model.pt").write_bytes((DATA / "converted_v2.pt").read_bytes()[:length])
    with pytest.raises(convsel.ArgumentError, match=r"model\.pt is damaged"):
        convsel.torch.load(file)

"""`load`: opening saved models, and migrating those that earlier releases saved."""

import os
import pickle
import zipfile
from contextlib import ExitStack
from types import SimpleNamespace
from typing import IO, Any

import torch

from convsel.frontends.torch.conversion import modules
from convsel.frontends.torch.conversion.dispatcher import Dispatcher
from convsel.frontends.torch.conversion.references import reachable_from
from convsel.frontends.torch.conversion.thread_limit import restore_forward
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.private_api import hook_tables


def load(file: str | os.PathLike[str] | IO[bytes], map_location: Any = None) -> Any:
    """Open a converted model that any release of convsel saved.

    A saved model is a pickle, which can run any code when it is opened. Load only files that you
    trust. A model from an earlier release gets the present defaults for `channels_last` and
    `torch_threads`, and keeps its other options.

    Parameters
    ----------
    file : path or binary file
        What `torch.save` or `pickle.dump` wrote.
    map_location : optional
        Where to put the tensors of a file from `torch.save`, as in `torch.load`.

    Returns
    -------
    object
        What was saved: a model, or any object that holds some.

    Raises
    ------
    ArgumentError
        If the file is damaged, or is not a pickle.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import io, torch, convsel.torch
    >>> file = io.BytesIO()
    >>> torch.save(convsel.torch.convert(torch.nn.Conv2d(2, 4, 3)), file)
    >>> convsel.torch.load(io.BytesIO(file.getvalue()))
    Conv2d(2, 4, kernel_size=(3, 3), stride=(1, 1))
    """
    with ExitStack() as stack:
        is_path = isinstance(file, str | os.PathLike)
        stream: Any = stack.enter_context(open(file, "rb")) if is_path else file  # type: ignore[arg-type]
        try:
            loaded = _read(stream, map_location)
        except (pickle.UnpicklingError, EOFError) as error:
            raise TorchArgumentError(f"{file} is damaged or is no saved model: {error}") from error
    for each in list(reachable_from(loaded)):
        if issubclass(type(each), torch.nn.Module):
            _migrate(each)
    return loaded


def _read(stream: IO[bytes], map_location: Any) -> Any:
    start = stream.tell()
    is_archive = zipfile.is_zipfile(stream)
    stream.seek(start)
    if not is_archive:
        first = _Unpickler(stream).load()
        if type(first) is not int or first != torch.serialization.MAGIC_NUMBER:
            return first
        stream.seek(start)  # it is the older format of `torch.save`
    reader = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=pickle.load)
    return torch.load(stream, map_location, pickle_module=reader, weights_only=False)


class _OldForward:
    """What earlier releases put in place of a model's `forward`, and of a subclass's."""

    _patched: Any


def _old_thread_hook(*call: object) -> None:
    """What earlier releases registered on each module with a matrix."""


def _old_layers(device: str | None, enable_fast_math: bool, trainable: bool = False) -> Dispatcher:
    return Dispatcher(device or "", enable_fast_math)


_OLD_MODULES = ("convsel.torch", "convsel.interop.", "convsel.integrations.torch.")
_OLD_NAMES = {
    "ConvselConv1d": modules.Conv1d,
    "ConvselConv2d": modules.Conv2d,
    "ConvselConv3d": modules.Conv3d,
    "ConvselConvTranspose1d": modules.ConvTranspose1d,
    "ConvselConvTranspose2d": modules.ConvTranspose2d,
    "ConvselConvTranspose3d": modules.ConvTranspose3d,
    "Layers": _old_layers,
    "Intercepted": _OldForward,
    "WholeCall": _OldForward,
    "use_all_threads": _old_thread_hook,
    "_use_all_threads": _old_thread_hook,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_OLD_MODULES) and name in _OLD_NAMES:
            return _OLD_NAMES[name]
        return super().find_class(module, name)


def _migrate(module: Any) -> None:
    if isinstance(wrapper := vars(module).get("forward"), _OldForward):
        restore_forward(module, wrapper._patched)
        if modules.is_convertible(module):
            modules.replace_class(module)
    for table in hook_tables(module):
        for key in [key for key, hook in table.items() if hook is _old_thread_hook]:
            del table[key]

"""What scorers compute with: the device, and the text models."""

import ctypes
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from demur.errors import ConfigurationError, NoModelError, UnavailableError, UnsuitableModelError, excerpt
from demur_core.arrays import Array, to_device

if TYPE_CHECKING:
    from demur.scoring.text_models import Embedder, EntailmentModel

DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d{1,3})?)$"

_log = logging.getLogger(__name__)
Model = TypeVar("Model")


class Runtime:
    def __init__(
        self, device: str = "cpu", embedding_model: str | None = None, nli_model: str | None = None
    ) -> None:
        self._asked = device
        self.embedder: ModelSlot[Embedder] = ModelSlot("Embedder", "embedding_model", embedding_model, self)
        self.entailment: ModelSlot[EntailmentModel] = ModelSlot(
            "EntailmentModel", "nli_model", nli_model, self
        )

    @cached_property
    def device(self) -> str:
        """Where arrays that arrive on the host are scored: `cpu`, unless a GPU is asked for by name.

        A GPU usually belongs to the model, and for such arrays the copy costs more than the scoring.
        """
        if self._asked in ("cpu", "auto"):
            return "cpu"
        n_gpus = _count_gpus()
        index = int(self._asked.partition(":")[2] or 0)
        if index >= n_gpus:
            raise ConfigurationError(
                f"DEMUR_DEVICE is {self._asked}, but there are {n_gpus} CUDA devices that torch can use. "
                "Use cpu."
            )
        return f"cuda:{index}"

    def devices_for_models(self) -> list[str]:
        """List where to try a text model, in order. Under `auto`, nothing else touches a GPU."""
        if self._asked == "auto" and _count_gpus():
            return ["cuda:0", "cpu"]
        return [self.device]

    @cached_property
    def kernel(self) -> str:
        """What scores wide rows of logits. On a GPU, asking compiles the kernel and checks it."""
        if self.device == "cpu":
            return "numba"
        import torch

        from demur_core.gpu import fused

        trusted = [fused.is_trusted(torch.device(self.device), dtype) for dtype in fused.FLOAT_TYPES]
        return "triton" if all(trusted) else "reference"

    def place(self, array: Array) -> Array:
        """Move an array to the device, in the type that it came in. A CUDA tensor stays where it lies."""
        if self.device == "cpu" or not isinstance(array, np.ndarray):
            return array
        return to_device(array, self.device)

    def load_models(self) -> None:
        """One that fails to load is logged and gets 503s; everything else is still served."""
        for slot in (self.embedder, self.entailment):
            with suppress(UnavailableError):
                slot.get()


def device_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else str(array.device)


def is_gpu_failure(error: Exception) -> bool:
    """A full GPU shows in several ways, depending on which library asked for the memory."""
    torch = sys.modules.get("torch")
    kinds = tuple(
        getattr(torch, name) for name in ("OutOfMemoryError", "AcceleratorError") if hasattr(torch, name)
    )
    return isinstance(error, kinds) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "ALLOC_FAILED"))
    )


def _count_gpus() -> int:
    """torch, which is large, is asked only once the driver has shown a GPU."""
    if not _driver_has_a_gpu():
        return 0
    import torch

    return torch.cuda.device_count()


def _driver_has_a_gpu() -> bool:
    try:
        driver, count = (
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"),
            ctypes.c_int(),
        )
    except OSError:
        return False
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


_SUGGESTIONS = {
    "embedding_model": "sentence-transformers/all-MiniLM-L6-v2",
    "nli_model": "cross-encoder/nli-deberta-v3-xsmall",
}


class ModelSlot(Generic[Model]):
    """Loads a class of `demur.scoring.text_models` once, and torch with it."""

    def __init__(self, class_name: str, setting: str, name: str | None, runtime: Runtime) -> None:
        self._class_name, self._setting, self._name, self._runtime = class_name, setting, name, runtime
        self._model: Model | None = None
        self.device = "cpu"  # where it lies, once it is loaded
        self._lock = threading.Lock()

    def get(self) -> Model:
        variable = f"DEMUR_{self._setting.upper()}"
        if self._name is None:
            raise NoModelError(
                f"No model is turned on for this. Install Demur's text extra, and set {variable} (for an "
                f"Engine, {self._setting}) to a folder or a hub name, such as {_SUGGESTIONS[self._setting]}."
            )
        with self._lock:
            if self._model is None:
                try:
                    self._model = self._load()
                except Exception as error:
                    # transformers hides a broken neighbour, such as torchvision, behind an error of its own.
                    causes = [excerpt(each, 500) for each in (error, error.__cause__) if each is not None]
                    _log.error("%s could not be loaded: %s", variable, " Caused by: ".join(causes))
                    is_missing = isinstance(error, ModuleNotFoundError) and error.name == "transformers"
                    cause = "Install Demur's text extra." if is_missing else "The log has the cause."
                    if isinstance(error, UnsuitableModelError):
                        cause = f"{error} Try {_SUGGESTIONS[self._setting]}."
                    raise UnavailableError(f"The model in {variable} could not be loaded. {cause}") from error
            assert self._model is not None
            return self._model

    def _load(self) -> Model:
        """A GPU that has no room for it is passed over, where another device may be tried."""
        from demur.scoring import text_models

        load: Callable[[str | None, str], Model] = getattr(text_models, self._class_name)
        *preferred, last = self._runtime.devices_for_models()
        for device in preferred:
            try:
                model, self.device = load(self._name, device), device
                return model
            except RuntimeError as error:
                if not is_gpu_failure(error):
                    raise
            _log.warning("There is no room for the %s on %s. It runs on %s.", self._setting, device, last)
        model, self.device = load(self._name, last), last
        return model

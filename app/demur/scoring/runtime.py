"""What scorers compute with: the device, and the text models.

An engine or a server process has one `Runtime`, which every kind's `measure` is given. torch is imported only
once a GPU or a text model is needed.
"""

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
    """Holds the choice of device, and the two text models, each of which is loaded on its first use."""

    def __init__(
        self, device: str = "cpu", embedding_model: str | None = None, nli_model: str | None = None
    ) -> None:
        self._device_setting = device
        self.embedder: ModelSlot[Embedder] = ModelSlot("Embedder", "embedding_model", embedding_model, self)
        self.entailment: ModelSlot[EntailmentModel] = ModelSlot(
            "EntailmentModel", "nli_model", nli_model, self
        )

    @cached_property
    def device(self) -> str:
        """Where arrays that arrive on the host are scored: `cpu`, unless a GPU is asked for by name.

        A GPU usually belongs to the model, and for such arrays the copy costs more than the scoring.
        """
        if self._device_setting in ("cpu", "auto"):
            return "cpu"
        n_gpus = _count_gpus()
        index = int(self._device_setting.partition(":")[2] or 0)
        if index >= n_gpus:
            raise ConfigurationError(
                f"DEMUR_DEVICE is {self._device_setting}, but there are {n_gpus} CUDA devices that torch "
                "can use. Use cpu."
            )
        return f"cuda:{index}"

    def devices_for_models(self) -> list[str]:
        """List where to try a text model, in order. Under `auto`, nothing else touches a GPU."""
        if self._device_setting == "auto" and _count_gpus():
            return ["cuda:0", "cpu"]
        return [self.device]

    @cached_property
    def kernel(self) -> str:
        """The name of the code that scores wide rows of logits.

        On a GPU, asking compiles it and checks it.
        """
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
        """Load the text models now.

        One that fails is logged and gets 503s; everything else is still served.
        """
        for slot in (self.embedder, self.entailment):
            with suppress(UnavailableError):
                slot.get()


def device_of(array: Array) -> str:
    """Name the device on which an array lies, such as `cpu` or `cuda:0`."""
    return "cpu" if isinstance(array, np.ndarray) else str(array.device)


def is_gpu_failure(error: Exception) -> bool:
    """Say whether an error is a GPU's failure.

    A full GPU shows in several ways, depending on which library asked for the memory.
    """
    torch = sys.modules.get("torch")
    for name in ("OutOfMemoryError", "AcceleratorError"):
        if hasattr(torch, name) and isinstance(error, getattr(torch, name)):
            return True
    if not isinstance(error, RuntimeError):
        return False
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


def _count_gpus() -> int:
    """Count the usable GPUs. torch, which is large, is asked only once the driver has shown one."""
    if not _driver_has_a_gpu():
        return 0
    import torch

    return torch.cuda.device_count()


def _driver_has_a_gpu() -> bool:
    """Ask NVIDIA's driver itself, if it is installed, whether there is a GPU."""
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


_SUGGESTIONS = {
    "embedding_model": "sentence-transformers/all-MiniLM-L6-v2",
    "nli_model": "cross-encoder/nli-deberta-v3-xsmall",
}


class ModelSlot(Generic[Model]):
    """Holds one text model, which it loads when that is first asked for."""

    def __init__(self, class_name: str, setting: str, name: str | None, runtime: Runtime) -> None:
        self._class_name = class_name  # in `demur.scoring.text_models`, which imports torch
        self._setting = setting
        self._variable = f"DEMUR_{setting.upper()}"
        self._name = name  # a folder or a hub name; None if the model is not turned on
        self._runtime = runtime
        self._model: Model | None = None
        self.device = "cpu"  # where it lies, once it is loaded
        self._lock = threading.Lock()

    def get(self) -> Model:
        """Return the model. Raise an `UnavailableError` if none is turned on, or if it cannot be loaded."""
        if self._name is None:
            raise NoModelError(
                f"No model is turned on for this. Install Demur's text extra, and set {self._variable} "
                f"(for an Engine, {self._setting}) to a folder or a hub name, "
                f"such as {_SUGGESTIONS[self._setting]}."
            )
        with self._lock:
            if self._model is None:
                try:
                    self._model = self._load()
                except Exception as error:
                    raise self._report_failure(error) from error
            assert self._model is not None
            return self._model

    def _report_failure(self, error: Exception) -> UnavailableError:
        """Log why the model did not load, and return a refusal that holds nothing secret."""
        # transformers hides a broken neighbour, such as torchvision, behind an error of its own.
        causes = [excerpt(cause, 500) for cause in (error, error.__cause__) if cause is not None]
        _log.error("%s could not be loaded: %s", self._variable, " Caused by: ".join(causes))
        if isinstance(error, UnsuitableModelError):
            advice = f"{error} Try {_SUGGESTIONS[self._setting]}."
        elif isinstance(error, ModuleNotFoundError) and error.name == "transformers":
            advice = "Install Demur's text extra."
        else:
            advice = "The log has the cause."
        return UnavailableError(f"The model in {self._variable} could not be loaded. {advice}")

    def _load(self) -> Model:
        """Load the model on the first of the runtime's devices that has room for it."""
        from demur.scoring import text_models

        load: Callable[[str | None, str], Model] = getattr(text_models, self._class_name)
        *preferred, last = self._runtime.devices_for_models()
        for device in preferred:
            try:
                model = load(self._name, device)
                self.device = device
                return model
            except RuntimeError as error:
                if not is_gpu_failure(error):
                    raise
            _log.warning("There is no room for the %s on %s. It runs on %s.", self._setting, device, last)
        model = load(self._name, last)
        self.device = last
        return model

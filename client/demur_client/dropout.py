"""MC dropout, which runs a torch model several times with its dropout on, to get passes for Demur to score.

`model.train()` would also change batch norm and more, so dropout is turned on in two narrower ways: by the
`training` flag of modules in which it does nothing else, and by intercepting torch's dropout functions.
The functions here are given `torch`, because the client never imports it.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from demur_client.encoding import is_torch_tensor
from demur_client.errors import DemurError
from demur_client.training_flag import trains_only_dropout

# By name, to take in timm's and torchvision's layers too.
_STOCHASTIC = re.compile(r"Dropout|DropBlock|DropPath|StochasticDepth")
_DROPOUT_FUNCTION = re.compile(r"(feature_)?(alpha_)?dropout([123]d|_)?")
_ATTENTION_RATE_POSITION = 10  # of `dropout_p` among the arguments of `multi_head_attention_forward`
_INSTEAD = (
    "Use the members of an ensemble as the passes, or test-time augmentation, or send one pass, "
    "which is scored by its confidence."
)


def mc_dropout(model: Any, /, *args: Any, passes: int = 10, **kwargs: Any) -> Any:
    """Run `model(*args, **kwargs)` several times, with its dropout on and all else in evaluation mode.

    That covers dropout layers, calls of `torch.nn.functional.dropout`, and the dropout of attention and
    recurrent layers. No gradients are kept, and every module's mode is restored afterwards.

    Args:
        model: A `torch.nn.Module`.
        *args: The model's inputs.
        passes: How many outputs to return.
        **kwargs: The model's keyword arguments.

    Returns:
        A tensor `[passes, ...]` if the model returns a tensor, and otherwise a list of its outputs.

    Raises:
        DemurError: The model has no dropout, or its passes are identical.

    Example:
        result = demur.score_logits(mc_dropout(model, images, passes=10))
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise DemurError(f"MC dropout needs a torch.nn.Module, not a {type(model).__name__}.")
    if passes < 1:
        raise DemurError("MC dropout needs a pass or more.")
    dropout_modules = {module for module in model.modules() if _only_drops(torch, module)}
    with _training_only(torch, model, dropout_modules), _dropout_calls_on(torch) as calls, torch.no_grad():
        outputs = [
            model(*map(_copy, args), **{name: _copy(value) for name, value in kwargs.items()})
            for _ in range(max(passes, 2))  # one pass would not show that the dropout does anything
        ]
    if not dropout_modules and not calls.dropped:
        raise DemurError(
            f"The model has no dropout layer, and applies no dropout, with a rate over 0. {_INSTEAD}"
        )
    if _identical(outputs):
        raise DemurError(
            "The passes are identical: the model has no dropout layer or call, with a rate over 0, "
            f"that reaches this output. {_INSTEAD}"
        )
    outputs = outputs[:passes]
    return torch.stack(outputs) if is_torch_tensor(outputs[0]) else outputs


def _copy(argument: Any) -> Any:
    """Clone a tensor, since in-place dropout would otherwise wear the caller's down, pass by pass."""
    return argument.clone() if is_torch_tensor(argument) else argument


def _only_drops(torch: Any, module: Any) -> bool:
    """Say whether training mode gives this module dropout, and nothing else."""
    if isinstance(module, torch.nn.RNNBase | torch.nn.MultiheadAttention):
        return bool(module.dropout)
    module_class: type = type(module)
    class_names = [ancestor.__name__ for ancestor in module_class.__mro__]
    class_names.append(getattr(module, "original_name", ""))  # of a TorchScript module
    is_leaf = next(module.children(), None) is None
    if is_leaf and any(map(_STOCHASTIC.search, class_names)):
        rate = getattr(module, "p", getattr(module, "drop_prob", 1))
        return bool(rate != 0)
    return trains_only_dropout(module_class, torch.nn.Module)


@contextmanager
def _training_only(torch: Any, model: Any, chosen: set[Any]) -> Iterator[None]:
    """Put the chosen modules in training mode and all others in evaluation mode, and restore them after."""
    modes = {module: module.training for module in model.modules()}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(False)  # it skips a transformer's dropout layers
        for module in modes:
            module.training = module in chosen
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for module, training in modes.items():
            module.training = training


def _dropout_calls_on(torch: Any) -> Any:
    """Return a context in which torch's dropout functions drop, even for a module in evaluation mode.

    Its `dropped` says whether any was called with a rate over 0.
    """

    class DropoutOn(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        dropped = False

        def __torch_function__(
            self, function: Callable[..., Any], _: object, args: Any = (), kwargs: Any = None
        ) -> Any:
            name = getattr(function, "__name__", "")
            kwargs = kwargs or {}
            if name == "multi_head_attention_forward":
                kwargs = kwargs | {"training": True}
                self.dropped |= bool(args[_ATTENTION_RATE_POSITION] > 0)
            elif _DROPOUT_FUNCTION.fullmatch(name):
                # torch.nn.functional names its flag `training`, and torch itself `train`.
                flag = "training" if "training" in kwargs else "train"
                kwargs = kwargs | {flag: True}
                args = args[:2]  # the input and the rate, without a flag that was given by position
                rate = args[1] if len(args) > 1 else kwargs["p"]
                self.dropped |= bool(rate > 0)
            return function(*args, **kwargs)

    return DropoutOn()


def _identical(outputs: list[Any]) -> bool:
    """Say whether the passes hold real numbers, and all the same ones.

    Only real numbers tell: passes may well agree on a label, or that a frame is empty.
    """
    first = list(_real_numbers(outputs[0], set()))
    if not first:
        return False
    for output in outputs[1:]:
        other = list(_real_numbers(output, set()))
        if len(other) != len(first) or not all(map(_equal, first, other)):
            return False
    return True


def _real_numbers(output: Any, seen: set[int]) -> Iterator[Any]:
    """Yield each array of floats anywhere in an output. `seen` holds the ids of the containers visited."""
    if is_torch_tensor(output):
        if output.is_floating_point() and output.numel():
            yield output
    elif isinstance(output, float | np.floating | np.ndarray):
        if np.asarray(output).dtype.kind == "f" and np.size(output):
            yield np.asarray(output)
    elif id(output) not in seen:
        seen.add(id(output))
        for part in _parts_of(output):
            yield from _real_numbers(part, seen)


def _parts_of(container: Any) -> Iterable[Any]:
    """Return a list's entries, a mapping's values, or any other object's attributes."""
    if isinstance(container, list | tuple):
        return container
    if isinstance(container, Mapping):
        return container.values()
    return getattr(container, "__dict__", {}).values()


def _equal(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and (first == second).all())

"""A noise study, which shows how a classifier's accuracy and uncertainty change as its inputs get noisier."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from demur_client.clients import Client
from demur_client.encoding import as_floats, is_torch_tensor
from demur_client.errors import DemurError
from demur_client.results import Json


@dataclass(frozen=True)
class NoiseStudy:
    """Holds what `noise_study` measured."""

    table: list[Json]
    """A row for each level of noise, from the `noise_sensitivity` table of `Client.evaluate`."""
    examples: NDArray[np.float64]
    """The first inputs as the model saw them at each level, `[levels, n_examples, ...]`."""


def noise_study(
    client: Client,
    predict: Callable[[Any], Any],
    inputs: Any,
    labels: Any,
    *,
    outputs: Literal["probs", "logits"] = "probs",
    levels: int = 6,
    max_level: float = 0.5,
    n_examples: int = 5,
    seed: int = 0,
    **options: Any,
) -> NoiseStudy:
    """Evaluate a classifier on its inputs with more and more Gaussian noise added.

    Args:
        client: The client through which to ask Demur.
        predict: Takes a whole noisy batch of floats, which is a tensor if `inputs` is one, and returns
            `[B,C]` outputs, or `[S,B,C]` for S passes.
        inputs: The clean batch.
        labels: The true class of each input.
        outputs: What `predict` returns.
        levels: How many levels of noise to try, evenly spaced from 0 to `max_level`.
        max_level: The highest standard deviation of the noise, as a share of the inputs' range.
        n_examples: How many noisy inputs to keep at each level, to look at.
        seed: The seed of the noise.
        **options: Other fields to send with the outputs, such as `classes` and `score`.
    """
    clean = as_floats(inputs)
    if levels < 2 or not max_level > 0 or clean.size == 0 or not np.ptp(clean) > 0:
        raise DemurError(
            "A noise study needs two levels or more, a positive max_level, and inputs that vary."
        )
    rng = np.random.default_rng(seed)
    noise_levels = np.linspace(0, max_level, levels).round(12)  # 0.3, and not 0.30000000000000004
    table = []
    examples = []
    for level in noise_levels.tolist():
        noisy = clean + rng.normal(0, level * np.ptp(clean), clean.shape)
        examples.append(noisy[:n_examples].copy())
        scored = options | {outputs: predict(_in_type_of(inputs, noisy))}
        evaluation = client.evaluate(scored, labels=labels, columns={"noise": [level] * len(clean)})
        table += evaluation.tables["noise_sensitivity"]
    return NoiseStudy(table, np.stack(examples))


def _in_type_of(inputs: Any, values: NDArray[np.float64]) -> Any:
    """Return `values` in the type and on the device of `inputs`, but as float32 if those are no floats."""
    if is_torch_tensor(inputs):
        if not inputs.is_floating_point():
            inputs = inputs[:0].float()
        return inputs.new_tensor(values)
    dtype = np.asarray(inputs).dtype
    return values.astype(dtype if dtype.kind == "f" else np.float32)

"""Runs the embedding and entailment models by which answers and claims can be compared.

The operator names them, and none is loaded or downloaded otherwise. `Runtime` imports this module, and torch
with it, only when a request first needs one.
"""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from demur.errors import UnsuitableModelError
from demur.scoring.interruption import stop_if_abandoned
from demur_core.arrays import Floats
from demur_core.language.embedding_probe import probe

_BATCH_TOKENS = 4096
_MAX_WINDOW = 512  # tokens that a model reads at once
_HASHED_WEIGHTS = 256  # of each tensor, about


class _Batch(NamedTuple):
    """Holds a model's output for some windows. A long text takes several windows."""

    owners: list[int]  # the index of the text that each window is from
    output: Any
    mask: torch.Tensor  # 0 where a window was padded


class _TextModel:
    """A Hugging Face model with its tokenizer, which any thread may call."""

    auto_class: str  # the class of transformers that loads it

    def __init__(self, name: str, device: str) -> None:
        import transformers

        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self._model = getattr(transformers, self.auto_class).from_pretrained(name).float().eval()
        self._window: int = min(self._tokenizer.model_max_length, _MAX_WINDOW)
        self._lock = threading.Lock()  # a tokenizer cannot be shared between threads
        # A name can come to stand for other weights.
        digest = hashlib.sha256()
        for weights in self._model.parameters():
            stride = 1 + weights.numel() // _HASHED_WEIGHTS
            digest.update(weights.detach().flatten()[::stride].numpy().tobytes())
        self.identity = f"{name} ({digest.hexdigest()[:12]})"
        self.device = device
        self._model.to(device)

    def _run(self, *texts: list[str], **options: Any) -> Iterator[_Batch]:
        """Run the model on texts, or on pairs from two lists, in batches of windows of like length."""
        with self._lock:
            windows = self._tokenizer(
                *texts, max_length=self._window, return_overflowing_tokens=True, **options
            )
        owners = windows.pop("overflow_to_sample_mapping")
        lengths = list(map(len, windows["input_ids"]))
        waiting = sorted(range(len(owners)), key=lengths.__getitem__)
        while waiting:
            stop_if_abandoned()
            longest = lengths[waiting[-1]]
            batch_size = min(len(waiting), _BATCH_TOKENS // longest)
            batch = [waiting.pop() for _ in range(batch_size)]
            with self._lock, torch.inference_mode():
                rows = {key: [values[i] for i in batch] for key, values in windows.items()}
                inputs = self._tokenizer.pad(rows, return_tensors="pt").to(self.device)
                output = self._model(**inputs)
            yield _Batch([owners[i] for i in batch], output, inputs["attention_mask"])


class Embedder(_TextModel):
    """Turns texts into vectors. A model that cannot tell a paraphrase from another answer is refused."""

    auto_class = "AutoModel"

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        least_cosines = probe(self)
        if least_cosines is None:
            raise UnsuitableModelError("It cannot tell a paraphrase from another answer.")
        self.least_cosines = least_cosines

    def __call__(self, texts: Sequence[str]) -> dict[str, Floats]:
        """Map each distinct text to the mean of its tokens' vectors, at unit length."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return {}
        sums = np.zeros((len(distinct), self._model.config.hidden_size))
        for owners, output, mask in self._run(distinct, truncation=True):
            window_sums = (output.last_hidden_state * mask[..., None]).sum(1)
            np.add.at(sums, owners, window_sums.cpu().numpy())
        return dict(zip(distinct, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))


class EntailmentModel(_TextModel):
    """Gives the probability that one text, the premise, entails another, the hypothesis."""

    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        labels = self._model.config.id2label
        columns = [column for column, label in labels.items() if label.lower().startswith("entail")]
        if len(columns) != 1:
            raise UnsuitableModelError("Its id2label names no entailment class.")
        self._column = int(columns[0])

    def fits(self, hypothesis: str) -> bool:
        """Say whether a hypothesis is short enough to be read whole beside each window of a premise."""
        with self._lock:
            return len(self._tokenizer(hypothesis, verbose=False)["input_ids"]) <= self._window * 3 // 4

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> Floats:
        """Return the probability of entailment for each pair of a premise and a hypothesis.

        It is the highest over the premise's windows, or NaN if the hypothesis is too long.
        """
        fitting = set(filter(self.fits, {hypothesis for _, hypothesis in pairs}))
        distinct = [pair for pair in dict.fromkeys(pairs) if pair[1] in fitting]
        best = np.zeros(len(distinct))
        if distinct:
            premises, hypotheses = map(list, zip(*distinct, strict=True))
            overlap = self._window // 16
            for owners, output, _ in self._run(premises, hypotheses, truncation="only_first", stride=overlap):
                entailed = output.logits.softmax(-1)[:, self._column]
                np.maximum.at(best, owners, entailed.cpu().numpy())
        # Padding moves the last digits, and a pair's score should not depend on its batch.
        by_pair = dict(zip(distinct, best.round(4).tolist(), strict=True))
        return np.array([by_pair.get(pair, np.nan) for pair in pairs])

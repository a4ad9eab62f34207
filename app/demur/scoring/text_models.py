"""The embedding and entailment models. The operator names them; none is loaded or downloaded otherwise."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from demur.errors import UnsuitableModelError
from demur.scoring.interruption import stop_if_abandoned
from demur_core.arrays import Floats
from demur_core.language.embedding_probe import probe

_BATCH_TOKENS = 4096
_MAX_WINDOW = 512


class _TextModel:
    auto_class: str

    def __init__(self, name: str, device: str) -> None:
        import transformers

        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self._model = getattr(transformers, self.auto_class).from_pretrained(name).float().eval()
        self._window: int = min(self._tokenizer.model_max_length, _MAX_WINDOW)
        self._lock = threading.Lock()  # a tokenizer cannot be shared between threads
        # A name can come to stand for other weights.
        digest = hashlib.sha256()
        for weights in self._model.parameters():
            digest.update(weights.detach().flatten()[:: 1 + weights.numel() // 256].numpy().tobytes())
        self.identity = f"{name} ({digest.hexdigest()[:12]})"
        self.device = device
        self._model.to(device)

    def _run(self, *texts: list[str], **options: Any) -> Iterator[tuple[list[int], Any, torch.Tensor]]:
        """Batches of (each window's text, the output, the mask). A long text takes several windows."""
        with self._lock:
            windows = self._tokenizer(
                *texts, max_length=self._window, return_overflowing_tokens=True, **options
            )
        owners, lengths = windows.pop("overflow_to_sample_mapping"), list(map(len, windows["input_ids"]))
        waiting = sorted(range(len(owners)), key=lengths.__getitem__)
        while waiting:
            stop_if_abandoned()
            batch = [waiting.pop() for _ in range(min(len(waiting), _BATCH_TOKENS // lengths[waiting[-1]]))]
            with self._lock, torch.inference_mode():
                rows = {key: [values[i] for i in batch] for key, values in windows.items()}
                inputs = self._tokenizer.pad(rows, return_tensors="pt").to(self.device)
                output = self._model(**inputs)
            yield [owners[i] for i in batch], output, inputs["attention_mask"]


class Embedder(_TextModel):
    auto_class = "AutoModel"

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        least_cosines = probe(self)
        if least_cosines is None:
            raise UnsuitableModelError("It cannot tell a paraphrase from another answer.")
        self.least_cosines = least_cosines

    def __call__(self, texts: Sequence[str]) -> dict[str, Floats]:
        """Each distinct text's mean token vector, at unit length."""
        distinct = list(dict.fromkeys(texts))
        sums = np.zeros((len(distinct), self._model.config.hidden_size))
        for owners, output, mask in self._run(distinct, truncation=True) if distinct else ():
            np.add.at(sums, owners, (output.last_hidden_state * mask[..., None]).sum(1).cpu().numpy())
        return dict(zip(distinct, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))


class EntailmentModel(_TextModel):
    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        columns = [
            i for i, label in self._model.config.id2label.items() if label.lower().startswith("entail")
        ]
        if len(columns) != 1:
            raise UnsuitableModelError("Its id2label names no entailment class.")
        self._column = int(columns[0])

    def fits(self, hypothesis: str) -> bool:
        """A premise is read in windows, but a hypothesis must be read whole beside each."""
        with self._lock:
            return len(self._tokenizer(hypothesis, verbose=False)["input_ids"]) <= self._window * 3 // 4

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> Floats:
        """The highest probability over each premise's windows; NaN if the hypothesis is too long."""
        fitting = set(filter(self.fits, {hypothesis for _, hypothesis in pairs}))
        distinct = [pair for pair in dict.fromkeys(pairs) if pair[1] in fitting]
        best = np.zeros(len(distinct))
        if distinct:
            premises, hypotheses = map(list, zip(*distinct, strict=True))
            for owners, output, _ in self._run(
                premises, hypotheses, truncation="only_first", stride=self._window // 16
            ):
                np.maximum.at(best, owners, output.logits.softmax(-1)[:, self._column].cpu().numpy())
        # Padding moves the last digits, and a pair's score should not depend on its batch.
        found = dict(zip(distinct, best.round(4).tolist(), strict=True))
        return np.array([found.get(pair, np.nan) for pair in pairs])

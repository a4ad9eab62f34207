"""`Engine`, which is Demur in the caller's own process: documents in, replies out.

Each method runs one of the operations in `operations/table.py`, the same that a server's routes run.

A *document* is a request's body as plain values and tensors. A *refutation* is feedback's finding that a
version's promise is broken. `between_forks` makes a fork in another thread wait until the call has ended, so
that the child inherits no held lock.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from demur import __version__
from demur.engine.limits import LIMITS
from demur.engine.operations.base import Resources, refusing
from demur.engine.operations.table import OPERATIONS
from demur.engine.replies.encoding import as_plain
from demur.engine.replies.result import UQResult
from demur.engine.warm_up import warm_up
from demur.errors import ConfigurationError
from demur.reading.wire.body import Document
from demur.reading.wire.objects import LazyDocuments, as_document, torch_device_in
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import DEVICE_PATTERN, Runtime
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations
from demur.store.export_file import read_export, write_export
from demur.store.forks import between_forks
from demur.store.opening import open_database
from demur.store.transfer import export_calibrations, import_calibrations

Body = Mapping[str, Any]
Reply = dict[str, Any]
Value = TypeVar("Value")

_ARRAY_FIELDS = ["prediction", "uncertainty", "scores", "decisions", "mask"]  # the default of `score_arrays`
_NUMPY_HAS_CONTEXTS = np.lib.NumpyVersion(np.__version__) >= "2.0.0"


def _with_numpy_defaults(work: Callable[..., Value], *arguments: Any) -> Value:
    """Do some work under NumPy's default handling of overflow and the like, whatever the caller has set."""
    if _NUMPY_HAS_CONTEXTS:  # a new context has the defaults; `errstate` would add a twentieth to a row
        return Context().run(work, *arguments)
    with np.errstate(divide="warn", over="warn", invalid="warn", under="ignore"):
        return work(*arguments)


class Engine:
    """Scores, calibrates and decides as the service does, with no HTTP or global settings.

    Each operation takes its route's body as a dict, and returns its reply as one of plain lists and numbers.
    NumPy arrays and torch tensors may stand anywhere in a body, and a CUDA tensor is scored where it lies.
    A refusal is a `DemurError` with the route's message. Threads may share an engine. It starts a thread only
    to write what an audit has picked.

    Args:
        database_url: A server's store, such as `sqlite:///demur.sqlite3`. New versions and suspensions there
            are seen within a second. By default, calibrations are kept in memory.
        device: Where to score arrays that lie on the CPU, and to run text models: `cpu`, `auto` or `cuda:N`.
        embedding_model: A folder or a hub name, for `equivalence: "embedding"`.
        nli_model: Likewise, for `nli`.

    >>> engine = Engine()
    >>> made = engine.calibrate({"name": "pets", "inputs": {"logits": [[4, 0]] * 30}, "labels": [0] * 30})
    >>> reply = engine.score({"logits": [[0, 5], [1, 0]], "calibration": "pets"})
    >>> [decision["action"] for decision in reply["decisions"]]
    ['answer', 'abstain']
    """

    @between_forks
    def __init__(
        self,
        database_url: str | None = None,
        *,
        device: str = "cpu",
        embedding_model: str | None = None,
        nli_model: str | None = None,
    ) -> None:
        if not re.fullmatch(DEVICE_PATTERN, device):
            raise ConfigurationError("The device must be cpu, auto, cuda or cuda:N.")
        runtime = Runtime(device, embedding_model, nli_model)
        calibrations = Calibrations(open_database(database_url))
        self.resources = Resources(runtime, calibrations, Audits(calibrations, runtime))
        if calibrations.cache.audit_shares:  # an audit is running, and some of its items may have expired
            self.resources.audits.sweep_if_due()

    def perform(self, operation: str, body: Body | None = None, subject: str | None = None) -> Any:
        """Run any operation by its name in the API description. `subject` is what its path would name.

        >>> Engine().perform("score", {"values": [0.5]}, "custom")["uncertainty"]
        [0.5]
        """
        return self._run(as_plain, operation, {} if body is None else body, subject)

    @between_forks
    def _run(self, finish: Callable[[Any], Value], operation: str, body: Body, subject: str | None) -> Value:
        """Run an operation on a body of Python objects.

        `finish` turns its result into what the caller gets.
        """
        document = refusing(as_document, body)
        reply: Value = _with_numpy_defaults(refusing, self._perform, finish, operation, document, subject)
        return reply

    def _perform(
        self, finish: Callable[[Any], Value], operation: str, document: Document, subject: str | None
    ) -> Value:
        """Read the document, run its task and finish the result. Faults are not yet made into refusals."""
        return finish(OPERATIONS[operation].read(self.resources, document, subject).run())

    def _reply(self, operation: str, body: Body | None = None, subject: str | None = None) -> Reply:
        reply: Reply = self.perform(operation, body, subject)
        return reply

    def score(self, body: Body) -> Reply:
        """Score any kind of output, such as `logits` `[B, C]`, and decide on it under any `calibration`.

        >>> Engine().score({"probs": [[0.5, 0.5], [1.0, 0.0]]})["scores"]["entropy"]
        [1.0, 0.0]
        """
        reply: Reply = self._run(as_plain, "score", body, None)
        return reply

    def score_arrays(self, body: Body) -> UQResult:
        """Score as `score` does, and give the numbers as arrays, or as tensors on the input's device.

        It fills `prediction`, `uncertainty`, `scores`, `mask` and the decisions, unless there are `fields`.

        >>> Engine().score_arrays({"logits": np.array([[0.0, 2.0], [1.0, 0.0]])}).prediction
        array([1, 0])
        """
        if isinstance(body, (dict, Mapping)) and body.get("fields") is None:
            body = {**body, "fields": _ARRAY_FIELDS}
        result: UQResult = self._run(lambda scored: scored, "score", body, None)
        result.torch_device = torch_device_in([body.get(field) for field in KINDS[result.kind].data_fields])
        return result

    def calibrate(self, body: Body) -> Reply:
        """Store a new version of `name`, from `inputs` (a body for `score`) and `labels` or `correct`, `[B]`.

        With `from_audit`, the audit's labelled items take the place of those. So does `batches`, an iterable
        of `{inputs, labels}` that is read once, for more than memory would hold.

        >>> body = {"name": "alarm", "inputs": {"values": range(1, 20)}, "guarantee": "false_alarm"}
        >>> Engine().calibrate(body)["threshold"]
        18.0
        """
        if isinstance(body, Mapping) and isinstance(since := body.get("since"), datetime):
            body = {**body, "since": since.timestamp()}
        if isinstance(body, Mapping) and body.get("batches") is not None:
            body = {**body, "batches": LazyDocuments("batches", body["batches"])}
        return self._reply("calibrate", body)

    def feedback(self, reference: str, body: Body) -> Reply:
        """Report a random sample of later outcomes on `name` or `name@3`.

        The body has an `id`, the `inputs` or the `decisions` that were returned, and `labels` or `correct`.

        >>> engine, sure = Engine(), {"values": [0.1] * 99}
        >>> made = engine.calibrate({"name": "gate", "inputs": sure, "correct": [True] * 99})
        >>> engine.feedback("gate", {"id": "monday", "inputs": sure, "correct": [False] * 99})["state"]
        'violated'
        """
        return self._reply("feedback", body, reference)

    def check(self, reference: str, body: Body) -> Reply:
        """Test whether the scores of recent `inputs` differ from the calibration's. It needs no labels.

        >>> engine = Engine()
        >>> made = engine.calibrate({"name": "gate", "inputs": {"values": range(99)}, "correct": [True] * 99})
        >>> engine.check("gate", {"inputs": {"values": range(50, 149)}})["shifted"]
        True
        """
        return self._reply("check", body, reference)

    def evaluate(self, body: Body) -> Reply:
        """Judge the uncertainty of `inputs` against `labels` or `correct`, `[B]`. Nothing is stored.

        If `inputs` name a calibration, `gate` says how that would have done on them.

        >>> reply = Engine().evaluate({"inputs": {"values": [0.1, 0.9]}, "correct": [True, False]})
        >>> reply["metrics"]["auroc"]
        1.0
        """
        return self._reply("evaluate", body)

    def dependence(self, body: Body) -> Reply:
        """Measure the total correlation of `variables`, `[K, N]`: K discrete variables observed N times.

        >>> Engine().dependence({"variables": [["cat", "dog"], [0, 1]]})
        {'total_correlation': 1.0}
        """
        return self._reply("dependence", body)

    def fuse(self, body: Body) -> Reply:
        """Combine a Gaussian `prior` over `[n]` with `evidence`: sources that read `y` `[m]` by `H` `[m, n]`.

        >>> reply = Engine().fuse({"prior": {"mean": [0], "cov": 1}, "evidence": [{"H": 1, "y": 4, "R": 1}]})
        >>> round(reply["mean"][0][0], 9)
        2.0
        """
        return self._reply("fuse", body)

    def mutation(self, body: Body) -> Reply:
        """Find which `mutants` of a detector the test images tell from the `original`.

        >>> cat = {"box": [0, 0, 9, 9], "label": "cat", "score": 0.9}
        >>> body = {"original": [{"passes": [[cat]]}], "mutants": {"blind": [{"passes": [[]] * 5}]}}
        >>> Engine().mutation(body)["mutants"]["blind"]["killed"]["miss"]
        True
        """
        return self._reply("mutation", body)

    def calibrations(self) -> Reply:
        """List the active version of each calibration or, where none is active, the newest.

        >>> Engine().calibrations()
        {'calibrations': []}
        """
        return self._reply("list_calibrations")

    def calibration(self, reference: str) -> Reply:
        """Describe one version, as `calibrate` did: `engine.calibration("pets")`, or `"pets@3"`."""
        return self._reply("read_calibration", subject=reference)

    def calibration_versions(self, name: str) -> Reply:
        """List every version, oldest first: `engine.calibration_versions("pets")["calibrations"]`."""
        return self._reply("list_versions", subject=name)

    def activate(self, name: str, body: Body) -> Reply:
        """Make the bare `name` mean another `version`: promote one, or roll back.

        >>> engine, body = Engine(), {"inputs": {"values": range(30)}, "correct": [True] * 30}
        >>> made = engine.calibrate(body | {"name": "gate", "activate": False})
        >>> engine.activate("gate", {"version": 1})["is_active"]
        True
        """
        return self._reply("activate", body, name)

    def status(self, reference: str) -> Reply:
        """Give a version's state, and how far feedback has checked it: `engine.status("pets")["watched"]`."""
        return self._reply("read_status", subject=reference)

    def delete_calibration(self, name: str) -> None:
        """Delete every version: `engine.delete_calibration("pets")`. Their numbers are not used again."""
        self.perform("delete_calibration", subject=name)

    def start_audit(self, name: str, body: Body) -> Reply:
        """Keep a random `share` of the items that are scored under `name`, for `keep_days`.

        >>> engine = Engine()
        >>> audit = engine.start_audit("gate", {"share": 1})
        >>> (decision,) = engine.score({"values": [0.3], "calibration": "gate"})["decisions"]
        >>> engine.label("gate", {"items": [{"id": decision["audit_id"], "correct": True}]})["n_labelled"]
        1
        """
        return self._reply("start_audit", body, name)

    def audit(self, name: str) -> Reply:
        """Count the waiting and labelled items, and draw some to label: `engine.audit("pets")["items"]`."""
        return self._reply("read_audit", subject=name)

    def label(self, name: str, body: Body) -> Reply:
        """Store labels for the audit's `items`, each with its `id` and either `correct` or `label`."""
        return self._reply("label", body, name)

    def stop_audit(self, name: str) -> None:
        """Stop an audit, and erase its items: `engine.stop_audit("pets")`."""
        self.perform("stop_audit", subject=name)

    @between_forks
    def save(self, path: str | os.PathLike[str], names: Sequence[str] = (), *, audit: bool = False) -> int:
        """Write every version of `names`, or of all, as `demur calibrations export` does. Gives their number.

        `engine.save("backup.json")` replaces that file, once the new one is whole. An export of no versions
        never replaces a file that holds some. Audits' items, which hold users' text, come only with `audit`.
        """
        if isinstance(names, str):
            names = [names]
        calibrations = self.resources.calibrations
        calibrations.write_refutations()
        self.resources.audits.buffer.flush()
        with calibrations.database.snapshot() as connection:
            export = export_calibrations(connection, names, audit)
            return write_export(Path(path), export)

    @between_forks
    def load(self, path: str | os.PathLike[str]) -> int:
        """Add an export's versions, all or none: `engine.load("backup.json")`.

        Gives the number that were new.
        """
        calibrations = self.resources.calibrations
        with read_export(Path(path)) as export, calibrations.database.writing() as connection:
            added = import_calibrations(connection, export)
        calibrations.catch_up()
        return added

    @between_forks
    def warm_up(self) -> None:
        """Compile and load now what the first request of each kind would otherwise wait for."""
        warm_up(self.resources)

    @between_forks
    def info(self) -> Reply:
        """Give the version, the device, what scores wide rows on it, the kinds and the limits.

        >>> Engine().info()["kernel"]
        'numba'
        """
        runtime = self.resources.runtime
        about = {"version": __version__, "device": runtime.device, "kernel": runtime.kernel}
        return about | {"kinds": list(KINDS), "limits": dict(LIMITS)}

    @between_forks
    def close(self) -> None:
        """Let go of the database. An engine may also be used in a `with` block.

        It first writes what audits have picked, and any refutation that the store lacks. An
        `UnavailableError` names a refutation that it cannot write.
        """
        self.resources.audits.buffer.flush()
        self.resources.calibrations.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Declares and answers POST /fuse, which joins several noisy readings of one state into a Gaussian estimate.

The state z has a Gaussian prior, and each source observes y = Hz + noise of covariance R. With `steps`, z is
a whole trajectory, its steps end to end. This file checks the shapes; the maths is in `demur_core.fusion`.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PlainValidator

from demur.engine.replies.result import UQResult
from demur.reading.cost import Cost
from demur.reading.wire.fields import JsonNumpyTensor, OpenInferenceTensor, Schema, Share, at_path
from demur.reading.wire.tensors import decode_tensor
from demur.scoring.items.scored import Items
from demur.scoring.kinds.measurement import Measurement
from demur_core import checks, fusion
from demur_core.arrays import Floats
from demur_core.errors import InputError, TooLargeError
from demur_core.row_scores import NATS_PER, Unit


def _read_array(value: object) -> Floats:
    """Read a number, or a tensor in any of its forms, and refuse values that are not finite."""
    is_scalar = type(value) in (int, float)
    tensor = decode_tensor([value])[0] if is_scalar else decode_tensor(value)
    try:
        return checks.finite(tensor, "")
    except InputError as error:
        raise InputError(error.path[1:], error.problem) from None


_Forms = float | list[float] | list[list[float]] | OpenInferenceTensor | JsonNumpyTensor
Array = Annotated[Floats, PlainValidator(_read_array, json_schema_input_type=_Forms)]
_COVARIANCE = "A scalar, a diagonal or a matrix."
_CONFLICT_LEVEL = 0.01  # a p-value under this earns a warning


class Prior(Schema):
    mean: Array
    cov: Array = Field(description=_COVARIANCE)
    dynamics: Array | None = Field(default=None, description="A, for a trajectory z(t+1) = A z(t) + noise.")
    steps: int | None = Field(default=None, ge=1, description="How many states, step 0 included.")
    process_cov: Array | None = Field(default=None, description="Of that noise; 0 by default.")

    def gaussian(self) -> fusion.Gaussian:
        """Check the prior, and return it as a Gaussian over the state or over the whole trajectory."""
        if self.mean.ndim > 1 or self.mean.size == 0:
            raise InputError(("mean",), f"must be a non-empty [n], not shape {list(self.mean.shape)}")
        size = self.mean.size
        if size * (self.steps or 1) > fusion.MAX_LATENT:
            raise TooLargeError(
                (), f"has too many coordinates over its steps; the limit is {fusion.MAX_LATENT}"
            )
        start = fusion.Gaussian(self.mean.ravel(), fusion.covariance_root(self.cov, size, "cov"))
        if self.dynamics is None and self.steps is None and self.process_cov is None:
            return start
        if self.dynamics is None or self.steps is None or np.atleast_2d(self.dynamics).shape != (size, size):
            raise InputError(("dynamics",), f"must be [{size},{size}] and come with steps, for a trajectory")
        noise = np.zeros(()) if self.process_cov is None else self.process_cov
        root = fusion.covariance_root(noise, size, "process_cov")
        return fusion.trajectory(start, np.atleast_2d(self.dynamics), root, self.steps)


class Reading(Schema):
    H: Array = Field(description="`[m,n]`: what is read of the state.")
    R: Array | None = Field(default=None, description=f"The noise. {_COVARIANCE}")
    step: int | None = Field(default=None, ge=0, description="Which step of a trajectory H reads.")

    @property
    def n_rows(self) -> int:
        return len(np.atleast_2d(self.H))

    def matrix(self, prior: Prior) -> Floats:
        """Return H with a column for each coordinate of every step. The steps it does not read get zeros."""
        size = prior.mean.size
        steps = prior.steps or 1
        given = np.atleast_2d(self.H)
        if self.step is not None and self.step >= steps:
            raise InputError(("step",), f"must be under the prior's {steps} steps")
        width = size * steps if self.step is None else size
        if given.shape[1:] != (width,) or given.size == 0:
            hint = ", or come with a step" if width > size else ""
            raise InputError(("H",), f"must be [m,{width}]{hint}; it has shape {list(self.H.shape)}")
        before = size * (self.step or 0)
        after = size * steps - before - width
        return np.pad(given, ((0, 0), (before, after)))


class Source(Reading):
    name: str | None = Field(default=None, max_length=200, description="By default, its place in the list.")
    y: Array = Field(description="`[m]`: what was observed.")

    def evidence(self, prior: Prior) -> fusion.Evidence:
        """Check this source against the prior, and return it as the maths takes it."""
        reads = self.matrix(prior)
        if self.y.ndim > 1 or self.y.size != len(reads):
            raise InputError(("y",), f"must be [{len(reads)}], a value per row of H")
        if self.R is None:
            raise InputError(("R",), "is required")
        return fusion.Evidence(
            reads, self.y.ravel(), fusion.covariance_root(self.R, len(reads), "R", definite=True)
        )


class FuseRequest(Schema):
    """A Gaussian prior, and evidence y = Hz + noise from independent sources."""

    example: ClassVar = {
        "prior": {"mean": [0, 0], "cov": 10},
        "evidence": [
            {"name": "camera", "H": [[1, 0], [0, 1]], "y": [2.1, -0.9], "R": 0.5},
            {"name": "lidar", "H": [[1, 0]], "y": [2.0], "R": 0.05},
        ],
    }

    prior: Prior
    evidence: list[Source] = Field(fail_fast=True)
    level: Share = Field(default=0.9, description="Of `details.interval`.")
    predict: Reading | None = Field(default=None, description="A reading to predict from the fused state.")
    unit: Unit = "bits"

    def cost(self) -> Cost:
        """Estimate the seconds that the work will take."""
        size = min(self.prior.mean.size * (self.prior.steps or 1), fusion.MAX_LATENT)
        rows = min(sum(each.n_rows for each in self.evidence), fusion.MAX_MEASUREMENTS)
        orders = fusion.n_factorisations(len(self.evidence), rows)
        reading = 3e-4 * (1 + len(self.evidence))
        solving = 2e-9 * (size + rows) ** 3
        attributing = orders * (2e-6 + 5e-8 * rows**2)
        return Cost(reading + solving + attributing)


def fuse(request: FuseRequest) -> UQResult:
    """Return the fused state as a result of one item. Numbers that overflow are refused."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            measured = _fused(request)
    except (FloatingPointError, np.linalg.LinAlgError):
        raise InputError((), "holds numbers too far apart in size to fuse in float64; rescale them") from None
    return UQResult("fusion", measured, "total_std", request.unit)


def _check_size(field: str, readings: Sequence[Reading]) -> None:
    if sum(max(1, reading.n_rows) for reading in readings) > fusion.MAX_MEASUREMENTS:
        raise TooLargeError((field,), f"has too many rows of H; the limit is {fusion.MAX_MEASUREMENTS}")


def _sources_by_name(request: FuseRequest) -> dict[str, fusion.Evidence]:
    sources = {}
    for number, source in enumerate(request.evidence):
        with at_path("evidence", number):
            name = str(number) if source.name is None else source.name
            if name in sources:
                raise InputError(("name",), "is used twice; give each source its own")
            sources[name] = source.evidence(request.prior)
    return sources


def _fused(request: FuseRequest) -> Measurement:
    """Fuse the evidence with the prior, and gather the posterior with what each source added to it."""
    _check_size("evidence", request.evidence)
    if request.predict is not None:
        _check_size("predict", [request.predict])
    with at_path("prior"):
        prior = request.prior.gaussian()
    sources = _sources_by_name(request)

    names = sorted(sources)  # so that sampled attributions do not depend on the list's order
    posterior, gain, attribution, conflict = fusion.fuse(prior, [sources[name] for name in names])
    mean, variances = posterior.mean[None], posterior.variances[None]
    details = {
        "covariance": np.ascontiguousarray(posterior.covariance),
        "interval": posterior.interval(request.level),
        "information_gain": gain / NATS_PER[request.unit],
        "attribution": dict(zip(names, attribution.tolist(), strict=True)),
        "conflict_p_value": conflict,
        "predicted": request.predict and _predicted(request.predict, request.prior, posterior),
    }
    warnings = []
    if conflict < _CONFLICT_LEVEL:
        warnings.append("The evidence conflicts with itself or the prior: the intervals are too narrow.")
    return Measurement(
        Items({"total_std": np.sqrt([posterior.variances.mean()])}),
        "total_std",
        prediction=mean,
        moments={"mean": mean, "epistemic_var": variances, "total_var": variances},
        details=lambda _: details,
        counts={"n_sources": len(names)},
        warnings=warnings,
    )


def _predicted(reading: Reading, prior: Prior, posterior: fusion.Gaussian) -> dict[str, Floats | None]:
    """Return the mean and the variances of a further reading of the fused state."""
    with at_path("predict"):
        reads = reading.matrix(prior)
        noise = None
        if reading.R is not None:
            root = fusion.covariance_root(reading.R, len(reads), "R")
            noise = np.square(root).sum(axis=1)  # the diagonal of R
    signal = fusion.Gaussian(reads @ posterior.mean, reads @ posterior.root)
    return {
        "mean": signal.mean,
        "epistemic_var": signal.variances,
        "aleatoric_var": noise,
        "total_var": signal.variances if noise is None else signal.variances + noise,
    }

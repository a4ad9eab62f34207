"""A method for every route. `options` are the body's other fields, such as `calibration` and `classes`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any

from demur_client.calls import Call, Route
from demur_client.detections import detection_images
from demur_client.results import (
    Audit,
    Calibration,
    Decision,
    Evaluation,
    Feedback,
    Json,
    Labels,
    ShiftCheck,
    Status,
    UQResult,
    from_json,
)

# Calibrating reads a whole data set, where scoring reads a few items.
_LONG_JOB_SECONDS = 600.0


def _scoring(kind: str, options: Json, **data: Any) -> Call[UQResult]:
    return Call("score", UQResult.parse, options | data, kind)


def _as_returned(decisions: Any) -> Any:
    if isinstance(decisions, Decision):
        return vars(decisions)
    return list(map(_as_returned, decisions)) if isinstance(decisions, list | tuple) else decisions


class Routes:
    long_job_timeout = _LONG_JOB_SECONDS

    @Route
    def score(self, /, **body: Any) -> Call[UQResult]:
        """Score any kind; the server tells which from the fields."""
        return Call("score", UQResult.parse, body)

    @Route
    def score_logits(self, /, logits: Any = None, *, probs: Any = None, **options: Any) -> Call[UQResult]:
        """A classifier's `[C]`, `[B,C]` or `[S,B,C]` outputs."""
        return _scoring("logits", options, logits=logits, probs=probs)

    @Route
    def score_tokens(
        self, /, token_logits: Any, *, mask: Any = None, token_ids: Any = None, **options: Any
    ) -> Call[UQResult]:
        """`[T,V]` or `[B,T,V]` logits of generated tokens."""
        return _scoring("tokens", options, token_logits=token_logits, mask=mask, token_ids=token_ids)

    @Route
    def score_regression(
        self, /, predictions: Any = None, *, members: Any = None, variances: Any = None, **options: Any
    ) -> Call[UQResult]:
        """One model's `[B]` or `[B,D]` predictions, or `[S,B]` or `[S,B,D]` members."""
        return _scoring("regression", options, predictions=predictions, members=members, variances=variances)

    @Route
    def score_duq(
        self, /, kernels: Any = None, *, embeddings: Any = None, centroids: Any = None, **options: Any
    ) -> Call[UQResult]:
        """`[B,C]` kernels, or embeddings and centroids."""
        return _scoring("duq", options, kernels=kernels, embeddings=embeddings, centroids=centroids)

    @Route
    def score_custom(self, /, values: Any, **options: Any) -> Call[UQResult]:
        """Your own `[B]` uncertainties."""
        return _scoring("custom", options, values=values)

    @Route
    def score_detections(self, /, images: Sequence[Any], **options: Any) -> Call[UQResult]:
        """Images `{"passes": ...}`, or what a detector returned on each call; see `detection_images`."""
        return _scoring("detections", options, images=detection_images(images))

    @Route
    def score_pixels(
        self, /, pixel_logits: Any = None, *, pixel_probs: Any = None, **options: Any
    ) -> Call[UQResult]:
        """A segmentation network's `[B,C,H,W]` or `[S,B,C,H,W]` outputs."""
        return _scoring("pixels", options, pixel_logits=pixel_logits, pixel_probs=pixel_probs)

    @Route
    def score_rollouts(self, /, episodes: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Whole episodes. For a control loop, use `monitor`."""
        return _scoring("rollouts", options, episodes=episodes)

    @Route
    def score_samples(self, /, prompts: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Each prompt has the `answer` to be served, `samples`, or a server's `completions` as they came."""
        return _scoring("samples", options, prompts=prompts)

    @Route
    def score_claims(self, /, responses: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Each response has its `text`, and other `samples` or the source `passages` to check it against."""
        return _scoring("claims", options, responses=responses)

    @Route
    def fuse(
        self, /, prior: Mapping[str, Any], evidence: Sequence[Mapping[str, Any]], **options: Any
    ) -> Call[UQResult]:
        """A Gaussian prior `{mean, cov}`, and sources `{name, H, y, R}`."""
        return Call("fuse", UQResult.parse, options | {"prior": prior, "evidence": evidence})

    @Route
    def mutation(
        self, /, original: Sequence[Any], mutants: Mapping[str, Sequence[Any]], **options: Any
    ) -> Call[Json]:
        """Which mutants the images kill. The original and each mutant are given as to `score_detections`."""
        images = {
            "original": detection_images(original),
            "mutants": {name: detection_images(each) for name, each in mutants.items()},
        }
        return Call("mutation", dict, options | images, timeout=self.long_job_timeout)

    @Route
    def calibrate(
        self,
        /,
        name: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        labels: Any = None,
        correct: Any = None,
        **options: Any,
    ) -> Call[Calibration]:
        """Store a new version of `name`, from `inputs` as `score` takes them, or with `from_audit=True`."""
        if isinstance(since := options.get("since"), datetime):
            options["since"] = since.timestamp()
        body = options | {"name": name, "inputs": inputs, "labels": labels, "correct": correct}
        return Call("calibrate", Calibration.parse, body, timeout=self.long_job_timeout)

    @Route
    def evaluate(
        self, /, inputs: Mapping[str, Any], *, labels: Any = None, correct: Any = None, **options: Any
    ) -> Call[Evaluation]:
        """Judge the uncertainty of `inputs`, and back-test the calibration that they name, if any."""
        body = options | {"inputs": inputs, "labels": labels, "correct": correct}
        return Call("evaluate", partial(from_json, Evaluation), body, timeout=self.long_job_timeout)

    @Route
    def dependence(self, /, variables: Any, **options: Any) -> Call[float]:
        """The total correlation of two or more discrete columns."""
        return Call("dependence", itemgetter("total_correlation"), options | {"variables": variables})

    @Route
    def calibrations(self) -> Call[list[Calibration]]:
        """The active version of each or, where none is, the newest."""
        return Call("list_calibrations", Calibration.parse_list)

    @Route
    def calibration(self, /, reference: str) -> Call[Calibration]:
        """`name` or `name@3`."""
        return Call("read_calibration", Calibration.parse, subject=reference)

    @Route
    def calibration_versions(self, /, name: str) -> Call[list[Calibration]]:
        return Call("list_versions", Calibration.parse_list, subject=name)

    @Route
    def activate(self, /, name: str, version: int) -> Call[Calibration]:
        """Make the bare `name` mean that version: promote one, or roll back."""
        return Call("activate", Calibration.parse, {"version": version}, name)

    @Route
    def status(self, /, reference: str) -> Call[Status]:
        """The state of `name` or `name@3`, and how much feedback has checked its promise."""
        return Call("read_status", partial(from_json, Status), subject=reference)

    @Route
    def delete_calibration(self, /, name: str) -> Call[None]:
        """Delete every version."""
        return Call("delete_calibration", lambda _: None, subject=name)

    @Route
    def feedback(
        self,
        /,
        reference: str,
        batch_id: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        labels: Any = None,
        correct: Any = None,
        decisions: Sequence[Any] | None = None,
        predictions: Any = None,
        segments: Any = None,
        subjects: Any = None,
        random: bool = False,
    ) -> Call[Feedback]:
        """Report a random sample of later outcomes. The same batch under a `batch_id` counts once.

        Give the `inputs` again, or the `decisions` that were returned and a `reference` such as `name@3`.
        `random` vouches for a batch that holds nothing but abstentions.
        """
        body = {"id": batch_id, "inputs": inputs, "labels": labels, "correct": correct}
        body |= {"decisions": _as_returned(decisions), "predictions": predictions, "segments": segments}
        body |= {"subjects": subjects, "random": random}
        return Call(
            "feedback",
            partial(from_json, Feedback),
            body,
            reference,
            self.long_job_timeout,
        )

    @Route
    def start_audit(self, /, name: str, share: float, *, keep_days: float | None = None) -> Call[Audit]:
        """Keep a random share of the items that are scored under `name`, which need have no version."""
        return Call("start_audit", Audit.parse, {"share": share, "keep_days": keep_days}, name)

    @Route
    def audit(self, /, name: str) -> Call[Audit]:
        """Count the waiting and the labelled items, and draw up to 100 to label."""
        return Call("read_audit", Audit.parse, subject=name)

    @Route
    def label(self, /, name: str, items: Sequence[Mapping[str, Any]]) -> Call[Labels]:
        """Store labels, each `{"id": ..., "correct": ...}` or `{"id": ..., "label": ...}`: all, or none."""
        return Call("label", partial(from_json, Labels), {"items": items}, name, self.long_job_timeout)

    @Route
    def stop_audit(self, /, name: str) -> Call[None]:
        """Stop an audit, and erase its items."""
        return Call("stop_audit", lambda _: None, subject=name, timeout=self.long_job_timeout)

    @Route
    def check(self, /, reference: str, inputs: Mapping[str, Any]) -> Call[ShiftCheck]:
        """Whether recent scores differ from the calibration's. It needs no labels."""
        return Call(
            "check",
            partial(from_json, ShiftCheck),
            {"inputs": inputs},
            reference,
            self.long_job_timeout,
        )

    @Route
    def metrics(self) -> Call[str]:
        """In Prometheus's text format."""
        return Call("metrics", str)

    @Route
    def info(self) -> Call[Json]:
        return Call("info", dict)

    @Route
    def live(self) -> Call[Json]:
        """Raises unless the server answers."""
        return Call("live", dict)

    @Route
    def ready(self) -> Call[Json]:
        """Raises unless the server can serve."""
        return Call("ready", dict)

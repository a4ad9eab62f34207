"""The methods that `Client` and `AsyncClient` share, one for each of Demur's routes.

Each method builds a `Call`, which `@Route` sends. So a method that is annotated `Call[Status]` gives its
caller a `Status`.
"""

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


def _scoring(kind: str, options: Json, **outputs: Any) -> Call[UQResult]:
    """Build the call that scores a model's outputs at `/score/<kind>`."""
    return Call("score", UQResult.parse, options | outputs, kind)


def _decisions_as_json(decisions: Any) -> Any:
    """Turn `Decision` objects, in lists of any depth, back into the dicts that the server sent."""
    if isinstance(decisions, Decision):
        return vars(decisions)
    if isinstance(decisions, list | tuple):
        return list(map(_decisions_as_json, decisions))
    return decisions


class Routes:
    """Has a method for each route.

    Wherever a method takes an array, a list, a NumPy array, a torch tensor or a DataFrame will do. In shapes,
    S counts a model's passes, B the items and C the classes. `**options` are the request's other fields.
    """

    long_job_timeout = _LONG_JOB_SECONDS
    """The seconds to wait for a call that reads a whole data set, such as `calibrate` or `evaluate`."""

    @Route
    def score(self, /, **body: Any) -> Call[UQResult]:
        """Score any kind of model output. The server tells the kind from the fields.

        Args:
            **body: The outputs, such as `logits`, and options such as these:
                `calibration`, a `name` or `name@3`, without which the result has no decisions;
                `score`, the name of the score to use as the uncertainty;
                `fields`, the result's fields that are wanted, which makes a large batch quicker.

        Example:
            result = demur.score(logits=logits, calibration="pets", fields=["prediction", "decisions"])
        """
        return Call("score", UQResult.parse, body)

    @Route
    def score_logits(self, /, logits: Any = None, *, probs: Any = None, **options: Any) -> Call[UQResult]:
        """Score a classifier's outputs. Give either `logits` or `probs`.

        Args:
            logits: `[C]` for one item, `[B,C]` for B items of C classes, or `[S,B,C]` for S passes over them.
            probs: Probabilities, in the same shapes.
            **options: Other fields, such as `classes`, and `calibration` to get decisions; see `score`.
        """
        return _scoring("logits", options, logits=logits, probs=probs)

    @Route
    def score_tokens(
        self, /, token_logits: Any, *, mask: Any = None, token_ids: Any = None, **options: Any
    ) -> Call[UQResult]:
        """Score generated text by the logits of its tokens.

        Args:
            token_logits: `[T,V]` for T tokens from a vocabulary of V, or `[B,T,V]` for B texts.
            mask: Which positions count, where the texts are padded to one length.
            token_ids: The tokens that were generated.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("tokens", options, token_logits=token_logits, mask=mask, token_ids=token_ids)

    @Route
    def score_regression(
        self, /, predictions: Any = None, *, members: Any = None, variances: Any = None, **options: Any
    ) -> Call[UQResult]:
        """Score a regression's outputs. Give either `predictions` or `members`.

        Args:
            predictions: One model's `[B]` values, or `[B,D]` for D outputs.
            members: The `[S,B]` or `[S,B,D]` values of an ensemble's S members, or of S passes.
            variances: The variances that the model predicted for those values, if it does.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("regression", options, predictions=predictions, members=members, variances=variances)

    @Route
    def score_duq(
        self, /, kernels: Any = None, *, embeddings: Any = None, centroids: Any = None, **options: Any
    ) -> Call[UQResult]:
        """Score a DUQ model, which compares each item with a centroid for each class.

        Args:
            kernels: The `[B,C]` kernel values of B items and C classes.
            embeddings: In place of `kernels`, the embeddings from which to compute them.
            centroids: The classes' centroids, to go with `embeddings`.
            **options: Other fields, such as `sigma`, and `calibration` to get decisions; see `score`.
        """
        return _scoring("duq", options, kernels=kernels, embeddings=embeddings, centroids=centroids)

    @Route
    def score_custom(self, /, values: Any, **options: Any) -> Call[UQResult]:
        """Score items by an uncertainty that you computed yourself.

        Args:
            values: One number for each item. Higher means less sure.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("custom", options, values=values)

    @Route
    def score_detections(self, /, images: Sequence[Any], **options: Any) -> Call[UQResult]:
        """Score a detector's boxes. The passes over an image are fused into objects, and each is an item.

        Args:
            images: A `{"passes": [...]}` for each image, or what the detector returned on each call.
                `detection_images` lists the forms.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("detections", options, images=detection_images(images))

    @Route
    def score_pixels(
        self, /, pixel_logits: Any = None, *, pixel_probs: Any = None, **options: Any
    ) -> Call[UQResult]:
        """Score a segmentation network's outputs. Give either `pixel_logits` or `pixel_probs`.

        Args:
            pixel_logits: `[B,C,H,W]` for B images and C classes, or `[S,B,C,H,W]` for S passes over them.
            pixel_probs: Probabilities, in the same shapes.
            **options: Other fields, such as `calibration` to get a `mask`; see `score`.
        """
        return _scoring("pixels", options, pixel_logits=pixel_logits, pixel_probs=pixel_probs)

    @Route
    def score_rollouts(self, /, episodes: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Score a robot's whole episodes. In a control loop, use `monitor`.

        Args:
            episodes: Each episode's streams by name, such as `actions` and `chunks`, with a row per step.
            **options: Other fields, such as `stride`, and `calibration` to get decisions; see `score`.
        """
        return _scoring("rollouts", options, episodes=episodes)

    @Route
    def score_samples(self, /, prompts: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Score a language model's answers to some prompts.

        Args:
            prompts: For each prompt, the `answer` to be served and other `samples`, or a model server's
                `completions` as they came.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("samples", options, prompts=prompts)

    @Route
    def score_claims(self, /, responses: Sequence[Mapping[str, Any]], **options: Any) -> Call[UQResult]:
        """Score each claim in a language model's long responses.

        Args:
            responses: For each response, its `text`, and other `samples` or the source `passages` to check
                it against.
            **options: Other fields, such as `calibration` to get decisions; see `score`.
        """
        return _scoring("claims", options, responses=responses)

    @Route
    def fuse(
        self, /, prior: Mapping[str, Any], evidence: Sequence[Mapping[str, Any]], **options: Any
    ) -> Call[UQResult]:
        """Update a Gaussian prior with linear measurements, and return the posterior as the only item.

        Args:
            prior: The prior's `mean` and `cov`.
            evidence: For each source its `name`, and the `H`, `y` and `R` of a measurement `y = Hx + noise`,
                where the noise has the covariance `R`.
            **options: Other fields, such as the intervals' `level`, and a reading to `predict`.
        """
        return Call("fuse", UQResult.parse, options | {"prior": prior, "evidence": evidence})

    @Route
    def mutation(
        self, /, original: Sequence[Any], mutants: Mapping[str, Sequence[Any]], **options: Any
    ) -> Call[Json]:
        """Find which mutants of a detector some test images kill, by telling them from the original.

        Args:
            original: The detector's outputs on the images, in a form that `score_detections` takes.
            mutants: Each mutant's outputs on the same images, by its name.
            **options: The request's other fields.
        """
        images = {
            "original": detection_images(original),
            "mutants": {name: detection_images(outputs) for name, outputs in mutants.items()},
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
        """Fit a gate to labelled outputs, store it as a new version of `name`, and return its summary.

        Args:
            name: The calibration's name. Using a name again adds a version.
            inputs: Outputs on data that the model was not trained on, as the fields that `score` takes.
            labels: The truth for each item.
            correct: In place of `labels`, whether each item was right.
            **options: Other fields, such as these:
                `guarantee`, the kind of promise, whose default depends on the kind of output;
                `alpha`, the rate that the promise bounds;
                `score`, the score to gate on, or "auto";
                `from_audit=True`, to use the audit's labelled items in place of inputs and labels;
                `since`, a `datetime` before which the audit's items are left out;
                `dry_run=True`, to store nothing.

        Raises:
            InvalidRequestError: The input is bad, or holds too little evidence for the promise.

        Example:
            calibration = demur.calibrate("pets", {"logits": held_out}, labels=labels, alpha=0.05)
            print(calibration.statement, calibration.answer_rate)
        """
        since = options.get("since")
        if isinstance(since, datetime):
            options["since"] = since.timestamp()
        body = options | {"name": name, "inputs": inputs, "labels": labels, "correct": correct}
        return Call("calibrate", Calibration.parse, body, timeout=self.long_job_timeout)

    @Route
    def evaluate(
        self, /, inputs: Mapping[str, Any], *, labels: Any = None, correct: Any = None, **options: Any
    ) -> Call[Evaluation]:
        """Measure how well the uncertainty tells right from wrong on labelled outputs.

        Args:
            inputs: The fields that `score` takes. If they name a `calibration`, its gate is tested too.
            labels: The truth for each item.
            correct: In place of `labels`, whether each item was right.
            **options: The request's other fields.
        """
        body = options | {"inputs": inputs, "labels": labels, "correct": correct}
        return Call("evaluate", partial(from_json, Evaluation), body, timeout=self.long_job_timeout)

    @Route
    def dependence(self, /, variables: Any, **options: Any) -> Call[float]:
        """Return the total correlation of two or more discrete columns. It is 0 if they are independent."""
        return Call("dependence", itemgetter("total_correlation"), options | {"variables": variables})

    @Route
    def calibrations(self) -> Call[list[Calibration]]:
        """List every calibration by its active version or, where none is active, by its newest."""
        return Call("list_calibrations", Calibration.parse_list)

    @Route
    def calibration(self, /, reference: str) -> Call[Calibration]:
        """Return the active version of `name`, or the very version that `name@3` means."""
        return Call("read_calibration", Calibration.parse, subject=reference)

    @Route
    def calibration_versions(self, /, name: str) -> Call[list[Calibration]]:
        """List every version of a calibration."""
        return Call("list_versions", Calibration.parse_list, subject=name)

    @Route
    def activate(self, /, name: str, version: int) -> Call[Calibration]:
        """Make the bare `name` mean this version, to promote it or to roll back. Return that version."""
        return Call("activate", Calibration.parse, {"version": version}, name)

    @Route
    def status(self, /, reference: str) -> Call[Status]:
        """Return the state of `name` or `name@3`, and how much feedback has checked its promise."""
        return Call("read_status", partial(from_json, Status), subject=reference)

    @Route
    def delete_calibration(self, /, name: str) -> Call[None]:
        """Delete every version of a calibration."""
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
        """Report the true outcomes of a random sample of decisions, and return how the promise stands.

        Give either the `inputs` again, or the `decisions` that were returned.

        Args:
            reference: The calibration, as `name` or `name@3`. With `decisions`, name the version.
            batch_id: An id of your choice. The same batch under it counts once, so it is safe to send again.
            inputs: The fields that were scored.
            labels: The truth for each item.
            correct: In place of `labels`, whether each item was right.
            decisions: In place of `inputs`, the decisions as they were returned.
            predictions: With `decisions`, the predictions to compare with `labels`.
            segments: With `decisions`, each item's segment, if the calibration has segments.
            subjects: With `decisions`, each item's subject, if the calibration is by subject.
            random: Vouches that a batch which holds nothing but abstentions is a random sample.
        """
        body = {
            "id": batch_id,
            "inputs": inputs,
            "labels": labels,
            "correct": correct,
            "decisions": _decisions_as_json(decisions),
            "predictions": predictions,
            "segments": segments,
            "subjects": subjects,
            "random": random,
        }
        return Call("feedback", partial(from_json, Feedback), body, reference, self.long_job_timeout)

    @Route
    def start_audit(self, /, name: str, share: float, *, keep_days: float | None = None) -> Call[Audit]:
        """Start keeping a random sample of the items that are scored under `name`, to be labelled later.

        Args:
            name: The calibration's name. It need not have a version yet.
            share: The share of items to pick, up to 1. A picked item's decision has an `audit_id`.
            keep_days: For how many days a picked item is kept. It is 30 until you set another number.
        """
        return Call("start_audit", Audit.parse, {"share": share, "keep_days": keep_days}, name)

    @Route
    def audit(self, /, name: str) -> Call[Audit]:
        """Return an audit's counts of waiting and labelled items, with up to 100 items to label."""
        return Call("read_audit", Audit.parse, subject=name)

    @Route
    def label(self, /, name: str, items: Sequence[Mapping[str, Any]]) -> Call[Labels]:
        """Store labels for items that the audit of `name` picked. If one is refused, none is stored.

        Args:
            name: The calibration's name.
            items: Each is `{"id": decision.audit_id}`, with the true `label` or with `correct`.
        """
        return Call("label", partial(from_json, Labels), {"items": items}, name, self.long_job_timeout)

    @Route
    def stop_audit(self, /, name: str) -> Call[None]:
        """Stop an audit, and erase its items."""
        return Call("stop_audit", lambda _: None, subject=name, timeout=self.long_job_timeout)

    @Route
    def check(self, /, reference: str, inputs: Mapping[str, Any]) -> Call[ShiftCheck]:
        """Test whether recent scores differ from the calibration's. This needs no labels.

        Args:
            reference: The calibration, as `name` or `name@3`.
            inputs: Recent outputs, as the fields that `score` takes.
        """
        body = {"inputs": inputs}
        return Call("check", partial(from_json, ShiftCheck), body, reference, self.long_job_timeout)

    @Route
    def metrics(self) -> Call[str]:
        """Return the server's metrics, in Prometheus's text format. An engine has none."""
        return Call("metrics", str)

    @Route
    def info(self) -> Call[Json]:
        """Return what the server or the engine says of itself, such as its version."""
        return Call("info", dict)

    @Route
    def live(self) -> Call[Json]:
        """Check that the server answers at all, and raise a `DemurError` if it does not."""
        return Call("live", dict)

    @Route
    def ready(self) -> Call[Json]:
        """Check that the server can serve requests, and raise a `DemurError` if it cannot."""
        return Call("ready", dict)

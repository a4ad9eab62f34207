"""Words the advice that opens a report: the gate to use, what it would do, and the command that makes it.

Each sort of report tries its gates with `gates.py`, and hands the trials to an `Adviser`. Where they do not
reach the alpha that was asked for, the advice says so, and offers the strictest one that they do reach.

*Alpha* is the rate that a gate promises to stay under. A *trial* is a gate that was calibrated on the file at
one alpha, and a *candidate* is a score with its trials. A file *certifies* a gate if it supports its promise.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from demur.cli.files.report.command import calibrate_command
from demur.cli.files.report.gates import Candidate, Trial, Trials, nearest_trial
from demur.cli.files.report.pages import Advice, Headline, ReportOptions
from demur.cli.files.report.wording import in_quotes, level, percent
from demur.cli.files.source import Source
from demur.engine.analysis.evaluation.outcomes import Table
from demur.engine.analysis.evaluation.performance import DELTA
from demur_core.calibration.conformal import as_written, items_needed

_NEARLY_ALL = 0.99  # a gate that answers this share stops next to nothing
_LEAST_TO_JUDGE = 5  # fewer of a class say little of how often it is missed
_MOST_NAMED = 5
_AMPLE = 10  # with so many times the fewest labels that could certify, a lack of them is not the main cause


class Proposal(NamedTuple):
    """What the advice says of one sort of gate, whatever alpha it reaches."""

    title: str  # an instruction, such as "Gate on mean_nll"
    aim: str  # what it is to achieve at the wanted alpha, such as "at most 10% wrong"
    need: str  # a sentence on the labels that this takes
    effect: Callable[[Trial], str]  # gives the sentences on what a trial does
    flags: Mapping[str, Any]  # the options of `demur calibrate` that choose it


@dataclass(frozen=True)
class Adviser:
    """Advises on one file. `things` is what its gates let by, such as "these 600 rows"."""

    source: Source
    options: ReportOptions
    things: str

    def on(self, proposal: Proposal, trials: Trials) -> Advice:
        """Advise that gate at the wanted alpha, or at the strictest that works, or say what it lacks."""
        wanted = self.options.alpha
        trial = nearest_trial(trials, wanted)
        shortfall = f"No gate for {proposal.aim} can be certified on this file. {proposal.need}"
        if "segment" in self.options.reading:
            shortfall += " Each segment needs that by itself, unless you calibrate with --no-per-segment."
        if trial is None:
            text = f"{shortfall} No looser alpha, up to 0.5, will do either."
            return Advice("No gate can be advised yet", text)

        title = proposal.title
        text = proposal.effect(trial) + _about_closed_segments(trial)
        if trial.alpha != wanted:
            title += f", with a looser alpha of {trial.alpha:g}"
            text = f"{shortfall} A looser alpha works. {text}"
        return Advice(
            title, text, calibrate_command(self.source, self.options, trial.alpha, **proposal.flags)
        )

    def on_error(self, best: Candidate, verb: str = "answers", averaged_over: str | None = None) -> Advice:
        """Advise a gate that bounds the share of its answers that are wrong.

        `averaged_over` names what the error is averaged over, where the rows do not say so themselves.
        """
        wanted = self.options.alpha

        def effect(trial: Trial) -> str:
            text = (
                f"Calibrated for at most {level(trial.alpha)} wrong, it {verb} {percent(trial.share)} of "
                f"{self.things}, and {percent(trial.observed_error)} of those are wrong"
            )
            if (draw := best.rows.items.draws.name or averaged_over) is not None:
                text += f" in the average {draw}"
            return f"{text}.{_about_a_stricter_alpha(best, trial, verb)}"

        # The fewest labels that could certify, if none is wrong: the least n with (1 - alpha)^n <= delta.
        least = math.ceil(math.log(DELTA) / math.log1p(-wanted))
        # The last counting is that of independent labels: each subject, or set of copies, counts once.
        if best.rows.items.countings[-1].size < _AMPLE * least:
            need = (
                f"More labels may do it: it takes at least {least:,} independent ones with no error among "
                "them, and several times as many where the surest hold a few errors."
            )
        else:
            need = "Even the surest hold too many errors. More labels may do it, or a better model."
        aim = f"at most {level(wanted)} wrong"
        return self.on(Proposal(f"Gate on {best.title}", aim, need, effect, best.flags), best.trials)

    def on_recall(self, name: str, trials: Trials, effect: Callable[[Trial], str], **flags: Any) -> Advice:
        """Advise a gate that bounds how much of one class is missed."""
        proposal = Proposal(
            title=f"To catch {in_quotes(name)}, calibrate for recall",
            aim=f"missing at most {level(self.options.alpha)} of {in_quotes(name)}",
            need=f"It takes at least {self.least_draws:,} independent examples of that class.",
            effect=effect,
            flags={"guarantee": "recall", "positive": name, **flags},
        )
        advice = self.on(proposal, trials)
        return advice if advice.command else advice._replace(title=f"Label more of {in_quotes(name)}")

    @property
    def least_draws(self) -> int:
        """The fewest independent labels on which recall or coverage can be promised at the wanted alpha."""
        return items_needed(as_written(self.options.alpha))

    def answered_card(self, best: Candidate, title: str = "Answered") -> Headline:
        """Return the headline figure of the gate that `on_error` advises."""
        trial = nearest_trial(best.trials, self.options.alpha)
        if trial is None:
            return Headline(title, "0%", "no gate can be certified")
        meaning = f"by a gate on {best.title}, for at most {level(trial.alpha)} wrong"
        return Headline(title, percent(trial.share), meaning)


def _about_closed_segments(trial: Trial) -> str:
    if not trial.closed_segments:
        return ""
    names = ", ".join(map(in_quotes, trial.closed_segments[:_MOST_NAMED]))
    if len(trial.closed_segments) > _MOST_NAMED:
        names += f" and {len(trial.closed_segments) - _MOST_NAMED:,} more"
    return f" These segments certify no threshold, and abstain: {names}."


def _about_a_stricter_alpha(best: Candidate, advised: Trial, verb: str) -> str:
    """Where a gate stops next to nothing, name the loosest alpha at which it does some work."""
    if advised.share < _NEARLY_ALL:
        return ""
    for alpha in reversed(best.trials):
        share = best.share_at(alpha)
        if alpha < advised.alpha and 0 < share < _NEARLY_ALL:
            return f" So you can ask for more: with --alpha {alpha:g} it {verb} {percent(share)}."
    return ""


def mostly_missed(by_class: Table, size: str = "n_true") -> Table:
    """Return the rows of the rare classes of which under half is found, the most missed first.

    A class is rare if it has fewer than the average class. `size` names the column that counts it.
    """
    present = [row for row in by_class if row[size]]
    average = sum(row[size] for row in present) / max(len(present), 1)
    missed = [row for row in present if _LEAST_TO_JUDGE <= row[size] < average and row["recall"] < 0.5]
    return sorted(missed, key=lambda row: (row["recall"], -row[size]))


def about_missed(missed: Table, things: str, size: str = "n_true") -> str:
    """Return the sentences of a verdict that name the most missed class, or nothing if there is none."""
    if not missed:
        return ""
    worst, *others = missed
    share = 1 - worst["recall"]
    text = (
        f" The model misses {round(share * worst[size]):,} of the {worst[size]:,} {things} of "
        f"{in_quotes(worst['class'])} ({percent(share)})."
    )
    if others:
        text += (
            f" It also misses most of {', '.join(in_quotes(row['class']) for row in others[:_MOST_NAMED])}"
        )
        text += " and others." if len(others) > _MOST_NAMED else "."
    return text

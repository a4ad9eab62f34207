"""Which episodes succeeded. Recorders have no standard flag for it, so each way says what it assumed."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.cli.files.episodes.interventions import with_marks
from demur.cli.files.episodes.monitored import monitor_of
from demur.cli.files.episodes.recordings import Recording
from demur.cli.files.layout import EpisodeLayout
from demur.cli.files.records import ABSENT
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags

_FLAGS = ("success", "next.success", "is_success", "succeeded", "correct")
_REWARDS = ("next.reward", "reward", "rewards")
_MAY_TELL = re.compile(r"succ|fail|outcome|reward|correct|result|label|status|passed|^ok$", re.IGNORECASE)
_WORDS = {
    **dict.fromkeys(("true", "yes", "1", "success", "succeeded"), 1.0),
    **dict.fromkeys(("false", "no", "0", "failure", "failed", "fail"), 0.0),
}
_INCOMPLETE = ("invalid_step", "too_long")  # a monitor's reasons for a line that lacks some steps
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")
_WAYS = "Give --success KEY, --failed with their ids, or --all-succeeded."


def outcome_candidates(layout: EpisodeLayout) -> tuple[str, ...]:
    """List the keys that `outcome_key` may choose, or that may contradict --all-succeeded."""
    if "success" in layout.keys:
        return (layout.keys["success"],)
    if layout.failed is not None:
        return ()
    if layout.all_succeeded:
        return _FLAGS
    return _FLAGS + _REWARDS


def splits_by_outcome(layout: EpisodeLayout) -> bool:
    """Tell whether --split names a key that depends on how an episode ended."""
    split = layout.sampling.split or ""
    return split in (*_FLAGS, layout.keys.get("success")) or split.startswith("monitor.")


def outcome_key(layout: EpisodeLayout, present: Sequence[str], name: str) -> str | None:
    """Find the key that holds the outcomes. It is None where the options give them instead."""
    by_key = "success" in layout.keys or layout.min_reward is not None
    if by_key + (layout.failed is not None) + layout.all_succeeded > 1:
        raise FileError("Give only one of --success (or --min-reward), --failed and --all-succeeded.")
    if "success" in layout.keys or layout.failed is not None or layout.all_succeeded:
        return layout.keys.get("success")
    flags = [] if by_key else [key for key in _FLAGS if key in present]
    if len(found := flags or [key for key in _REWARDS if key in present]) == 1:
        return found[0]
    if by_key:
        raise FileError(f"--min-reward needs the reward's key in {name}. Name it with --success.")
    if likely := found or [key for key in present if _MAY_TELL.search(key)]:
        raise FileError(f"{name} may tell its outcomes in {excerpt(' or '.join(likely), 200)}. {_WAYS}")
    raise FileError(f"Nothing in {name} says which episodes failed. {_WAYS}")


def require_known_outcomes(
    episodes: Sequence[Recording], fields: Sequence[Mapping[str, Any]], layout: EpisodeLayout
) -> None:
    """Refuse episodes that a monitor stopped, or whose success is null, whatever the options say of them."""
    stated = [_steps_of(own.get("success", own.get("next.success", ABSENT))) for own in fields]
    are_null = [bool(steps) and all(step is None or step != step for step in steps) for steps in stated]
    # A recorder that knows no outcomes may write null for every episode.
    is_never_filled_in = all(are_null)
    if any(are_null):  # one in which a person took over is known to be no success
        episodes = with_marks(episodes, fields, layout)
    unknown = []
    for episode, own, steps, is_null in zip(episodes, fields, stated, are_null, strict=True):
        reason = monitor_of(own).get("stopped")
        if reason and (1 not in steps or reason in _INCOMPLETE):
            unknown.append(f"{episode.place}: the monitor ended it ({excerpt(str(reason), 40)})")
        elif is_null and not is_never_filled_in and not episode.marks:
            key = "success" if "success" in own else "next.success"
            unknown.append(f"{episode.place}, key {key!r}: has no value")
    if unknown:
        raise FileError(
            f"{unknown[0]}, so the outcome is unknown, as in {len(unknown):,} of the {len(episodes):,} "
            "episodes. A stopped episode might have succeeded, so calling it failed or leaving it out hides "
            "false alarms. Where that is safe, let some runs go on past the alarm, chosen beforehand: record "
            "with monitor(name, record=..., free_runs=0.1), and give --free-runs to read only those. If "
            "nothing stopped it, fill in its outcome."
        )


def require_no_stated_failure(episodes: Sequence[Recording], fields: Sequence[Mapping[str, Any]]) -> None:
    """Refuse --all-succeeded where the episodes' own fields say that one failed."""
    for key in _FLAGS:
        stated = [_steps_of(own.get(key)) for own in fields]
        failed = [
            episode
            for episode, steps in zip(episodes, stated, strict=True)
            if steps and all(step == 0 for step in steps) and not episode.marks
        ]
        # A recorder that knows no outcomes may write false in every frame.
        is_never_filled_in = all(len(steps) > 1 and not any(steps) for steps in stated)
        if failed and not is_never_filled_in:
            raise FileError(
                f"{failed[0].place}: {key} is false, as in {len(failed):,} of the {len(episodes):,} "
                "episodes. Leave out --all-succeeded, or name the failures with --success KEY or --failed."
            )


def _steps_of(value: Any) -> list[Any]:
    """List an outcome's one value, or one for each step, with words such as "false" as numbers."""
    given = np.ravel(value).tolist() if isinstance(value, np.ndarray) else value
    return [
        _WORDS.get(each.strip().lower(), each) if isinstance(each, str) else each
        for each in (given if isinstance(given, list) else [given])
    ]


def with_outcomes(
    episodes: Sequence[Recording],
    known: Sequence[Recording],
    key: str | None,
    values: Sequence[Any],
    layout: EpisodeLayout,
) -> tuple[list[Recording], str]:
    """Say of each episode whether it succeeded, and give a note on how that was decided.

    `values` has each episode's value under `key`: one, or one for each step. `known` has all the file's
    episodes, since --failed may name one that is left out. One in which a person took over is no success.
    """
    if key is not None:
        reached, note = _from_values(episodes, key, values, layout)
        succeeded = [bool(flags.any()) for flags in reached]
        episodes = [replace(each, success_flags=flags) for each, flags in zip(episodes, reached, strict=True)]
    elif layout.failed is not None:
        failed = _failed_ids(layout.failed, known)
        succeeded, note = [each.id not in failed for each in episodes], "All succeeded but those of --failed."
    else:
        succeeded, note = [True] * len(episodes), "All are taken to have succeeded."
    pairs = zip(episodes, succeeded, strict=True)
    return [replace(each, succeeded=flag and not each.marks) for each, flag in pairs], note


def _from_values(
    episodes: Sequence[Recording], key: str, values: Sequence[Any], layout: EpisodeLayout
) -> tuple[list[Flags], str]:
    """Flag each episode's successful steps, or the episode as a whole. Also give a note on the rule."""
    least = 1 if layout.min_reward is None else layout.min_reward
    reached = []
    for episode, value in zip(episodes, values, strict=True):
        numbers = np.array([-math.inf] if episode.marks else _checked(value, episode, key, layout), float)
        # A float32 0.95 lies a little under the 0.95 that was typed.
        reached.append((numbers >= least) | np.isclose(numbers, least, rtol=1e-7, atol=0))
    rule = f"{key} was ever {'true, or 1' if layout.min_reward is None else f'{least:g} or more'}"
    if not any(map(np.any, reached)) and not any(each.marks for each in episodes):
        raise FileError(f"In no episode {rule}. Give --min-reward, another --success, or --failed.")
    return reached, f"An episode is taken to have succeeded if its {rule}."


def _checked(value: Any, episode: Recording, key: str, layout: EpisodeLayout) -> list[float]:
    values = _steps_of(value)
    for each in values or [None]:
        # Such episodes are never just left out: if an alarm ended them, they are those that scored highest.
        if each is ABSENT or each in (None, "") or each != each:
            raise FileError(
                f"{episode.place}, key {excerpt(key)!r}: has no value, so the outcome is unknown. Fill it "
                "in, or give another --success KEY, --failed with the failures' ids, or --all-succeeded."
            )
        is_number = isinstance(each, int | float) and abs(each) < 1e300
        if not is_number or (layout.min_reward is None and each not in (0, 1)):
            advice = " Give --min-reward for the least that is a success." if is_number else ""
            raise FileError(
                f"{episode.place}, {key}: {excerpt(repr(each), 40)} is not true or false.{advice}"
            )
    return values


def _failed_ids(given: str, episodes: Sequence[Recording]) -> set[str]:
    uses = Counter(each.id for each in episodes)
    listed: list[str] = []
    for word in _words(given, uses):
        span = None if word in uses else _RANGE.fullmatch(word)
        if span and 0 <= int(span[2]) - int(span[1]) < len(episodes):
            listed += map(str, range(int(span[1]), int(span[2]) + 1))
        else:
            listed.append(word if word in uses or not word.isdecimal() else word.lstrip("0") or "0")
    for name, times in Counter(listed).items():
        shown = excerpt(repr(name))
        if name not in uses:
            known = excerpt(", ".join(uses), 60)
            raise FileError(f"--failed: {shown} is no episode's id, and no file. The ids are {known}")
        if times > 1:  # as a table of ids and flags would
            raise FileError(f"--failed lists {shown} twice. Give each failed episode's id, and nothing else.")
        if uses[name] > 1:
            raise FileError(f"--failed: {uses[name]} episodes have the id {shown}. Choose another --id.")
    if len(listed) == len(episodes):
        raise FileError("--failed lists every episode. An alarm is calibrated on successful ones.")
    return set(listed)


def _words(given: str, ids: Counter[str]) -> list[str]:
    if os.path.isfile(given):  # noqa: PTH113 (Path raises on a list too long for a name)
        try:
            given = Path(given).read_text("utf-8-sig")
        except UnicodeError:
            raise FileError("--failed: the file is not UTF-8 text.") from None
    parts = (part.strip(" \t\r\"'") for part in re.split(r"[,;\n\[\]]", given))
    return [word for part in parts for word in ([part] if part in ids else part.split())]

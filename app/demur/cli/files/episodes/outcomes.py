"""Works out which recorded episodes succeeded, for both readers of episodes.

Recorders have no standard flag for it. It comes from a key of flags or rewards, from --failed or from
--all-succeeded, and a note says which. An outcome that is unknown is refused, and never guessed.

The *monitor* is the client's watcher of a live robot, which may have stopped an episode before its outcome
was known. An episode has `marks` if a person took over in it.
"""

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
from demur.cli.files.records import ABSENT, codec_for, decoding
from demur.errors import FileError, excerpt
from demur_core.arrays import Flags

_FLAG_KEYS = ("success", "next.success", "is_success", "succeeded", "correct")
_REWARD_KEYS = ("next.reward", "reward", "rewards")
_MAY_TELL_OUTCOME = re.compile(
    r"succ|fail|outcome|reward|correct|result|label|status|passed|^ok$", re.IGNORECASE
)
_VALUE_OF_WORD = {
    **dict.fromkeys(("true", "yes", "1", "success", "succeeded"), 1.0),
    **dict.fromkeys(("false", "no", "0", "failure", "failed", "fail"), 0.0),
}
_INCOMPLETE = ("invalid_step", "too_long")  # a monitor's reasons for a line that lacks some steps
_FLOAT32_ERROR = 1e-7  # relative
_LARGEST_REWARD = 1e300
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")
_WAYS_TO_TELL = "Give --success KEY, --failed with their ids, or --all-succeeded."


def outcome_candidates(layout: EpisodeLayout) -> tuple[str, ...]:
    """List the keys that `outcome_key` may choose, or that may contradict --all-succeeded."""
    if "success" in layout.keys:
        return (layout.keys["success"],)
    if layout.failed is not None:
        return ()
    if layout.all_succeeded:
        return _FLAG_KEYS
    return _FLAG_KEYS + _REWARD_KEYS


def splits_by_outcome(layout: EpisodeLayout) -> bool:
    """Tell whether --split names a key that depends on how an episode ended."""
    split = layout.sampling.split or ""
    return split in (*_FLAG_KEYS, layout.keys.get("success")) or split.startswith("monitor.")


def outcome_key(layout: EpisodeLayout, present: Sequence[str], name: str) -> str | None:
    """Return the key that holds the outcomes, or None where --failed or --all-succeeded gives them.

    `present` has the keys of the file, called `name`, that have no other role.
    """
    by_key = "success" in layout.keys or layout.min_reward is not None
    ways_given = [by_key, layout.failed is not None, layout.all_succeeded]
    if sum(ways_given) > 1:
        raise FileError("Give only one of --success (or --min-reward), --failed and --all-succeeded.")
    if "success" in layout.keys or layout.failed is not None or layout.all_succeeded:
        return layout.keys.get("success")

    candidates = [key for key in _FLAG_KEYS if key in present]
    if layout.min_reward is not None or not candidates:
        candidates = [key for key in _REWARD_KEYS if key in present]
    if len(candidates) == 1:
        return candidates[0]
    if layout.min_reward is not None:
        raise FileError(f"--min-reward needs the reward's key in {name}. Name it with --success.")
    likely = candidates or [key for key in present if _MAY_TELL_OUTCOME.search(key)]
    if likely:
        keys = excerpt(" or ".join(likely), 200)
        raise FileError(f"{name} may tell its outcomes in {keys}. {_WAYS_TO_TELL}")
    raise FileError(f"Nothing in {name} says which episodes failed. {_WAYS_TO_TELL}")


def require_known_outcomes(
    episodes: Sequence[Recording], fields: Sequence[Mapping[str, Any]], layout: EpisodeLayout
) -> None:
    """Refuse episodes that a monitor stopped, or whose success is null, whatever the options say of them."""
    stated = [
        _values_in(episode_fields.get("success", episode_fields.get("next.success", ABSENT)))
        for episode_fields in fields
    ]
    are_null = [bool(steps) and all(step is None or step != step for step in steps) for steps in stated]
    # A recorder that knows no outcomes may write null for every episode.
    is_never_filled_in = all(are_null)
    if any(are_null):  # one in which a person took over is known to be no success
        episodes = with_marks(episodes, fields, layout)
    unknown = []
    for episode, episode_fields, steps, is_null in zip(episodes, fields, stated, are_null, strict=True):
        reason = monitor_of(episode_fields).get("stopped")
        had_succeeded = 1 in steps
        if reason and (not had_succeeded or reason in _INCOMPLETE):
            unknown.append(f"{episode.place}: the monitor ended it ({excerpt(str(reason), 40)})")
        elif is_null and not is_never_filled_in and not episode.marks:
            key = "success" if "success" in episode_fields else "next.success"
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
    for key in _FLAG_KEYS:
        stated = [_values_in(episode_fields.get(key)) for episode_fields in fields]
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


def _values_in(outcome: Any) -> list[Any]:
    """List an outcome's one value, or one for each step, with words such as "false" as numbers."""
    if isinstance(outcome, np.ndarray):
        outcome = outcome.ravel().tolist()
    elif not isinstance(outcome, list):
        outcome = [outcome]
    return [
        _VALUE_OF_WORD.get(value.strip().lower(), value) if isinstance(value, str) else value
        for value in outcome
    ]


def with_outcomes(
    episodes: Sequence[Recording],
    all_episodes: Sequence[Recording],
    key: str | None,
    values: Sequence[Any],
    layout: EpisodeLayout,
) -> tuple[list[Recording], str]:
    """Return the episodes with their outcomes, and a note on how those were decided.

    `values` has each episode's value under `key`: one, or one for each step. `all_episodes` includes those
    that are left out, since --failed may name one. An episode in which a person took over is no success.
    """
    if key is not None:
        reached, note = _successful_steps(episodes, key, values, layout)
        succeeded = [bool(flags.any()) for flags in reached]
        episodes = [replace(each, success_flags=flags) for each, flags in zip(episodes, reached, strict=True)]
    elif layout.failed is not None:
        failed = _failed_ids(layout.failed, all_episodes)
        succeeded = [episode.id not in failed for episode in episodes]
        note = "All succeeded but those of --failed."
    else:
        succeeded = [True] * len(episodes)
        note = "All are taken to have succeeded."
    pairs = zip(episodes, succeeded, strict=True)
    return [replace(each, succeeded=flag and not each.marks) for each, flag in pairs], note


def _successful_steps(
    episodes: Sequence[Recording], key: str, values: Sequence[Any], layout: EpisodeLayout
) -> tuple[list[Flags], str]:
    """Flag each episode's successful steps, or the episode as a whole. Also give a note on the rule."""
    least = 1.0
    rule = f"{key} was ever true, or 1"
    if layout.min_reward is not None:
        least = layout.min_reward
        rule = f"{key} was ever {least:g} or more"
    reached = []
    for episode, value in zip(episodes, values, strict=True):
        if episode.marks:  # a person took over, so its value does not matter
            reached.append(np.array([False]))
            continue
        numbers = np.array(_checked_values(value, episode, key, layout), float)
        # A float32 0.95 lies a little under the 0.95 that was typed.
        reached.append((numbers >= least) | np.isclose(numbers, least, rtol=_FLOAT32_ERROR, atol=0))
    if not any(map(np.any, reached)) and not any(each.marks for each in episodes):
        raise FileError(f"In no episode {rule}. Give --min-reward, another --success, or --failed.")
    return reached, f"An episode is taken to have succeeded if its {rule}."


def _checked_values(value: Any, episode: Recording, key: str, layout: EpisodeLayout) -> list[float]:
    """Return an episode's outcome as numbers: flags or, under --min-reward, any rewards."""
    values = _values_in(value)
    for each in values or [None]:
        # Such episodes are never just left out: if an alarm ended them, they are those that scored highest.
        if each is ABSENT or each in (None, "") or each != each:
            raise FileError(
                f"{episode.place}, key {excerpt(key)!r}: has no value, so the outcome is unknown. Fill it "
                "in, or give another --success KEY, --failed with the failures' ids, or --all-succeeded."
            )
        is_number = isinstance(each, int | float) and abs(each) < _LARGEST_REWARD
        if not is_number or (layout.min_reward is None and each not in (0, 1)):
            advice = " Give --min-reward for the least that is a success." if is_number else ""
            raise FileError(
                f"{episode.place}, {key}: {excerpt(repr(each), 40)} is not true or false.{advice}"
            )
    return values


def _failed_ids(given: str, episodes: Sequence[Recording]) -> set[str]:
    """Return the ids that --failed lists. Each must be the id of just one episode, and be listed once."""
    id_counts = Counter(episode.id for episode in episodes)
    listed: list[str] = []
    for word in _ids_in(given, id_counts):
        span = _RANGE.fullmatch(word)
        if word in id_counts:
            listed.append(word)
        elif span and 0 <= int(span[2]) - int(span[1]) < len(episodes):
            listed += map(str, range(int(span[1]), int(span[2]) + 1))
        elif word.isdecimal():  # such as 007, copied from a file's name
            listed.append(word.lstrip("0") or "0")
        else:
            listed.append(word)
    if not listed:  # as from an export that failed, or a shell's unset variable
        raise FileError("--failed lists no episode. If none failed, give --all-succeeded in its place.")
    for name, times in Counter(listed).items():
        shown = excerpt(repr(name))
        if name not in id_counts:
            known = excerpt(", ".join(id_counts), 60)
            raise FileError(f"--failed: {shown} is no episode's id, and no file. The ids are {known}")
        if times > 1:  # as a table of ids and flags would
            raise FileError(f"--failed lists {shown} twice. Give each failed episode's id, and nothing else.")
        if id_counts[name] > 1:
            raise FileError(f"--failed: {id_counts[name]} episodes have the id {shown}. Choose another --id.")
    if len(listed) == len(episodes):
        raise FileError("--failed lists every episode. An alarm is calibrated on successful ones.")
    return set(listed)


def _ids_in(given: str, known_ids: Counter[str]) -> list[str]:
    """Split the text of --failed, or the file that it names, into ids and ranges of them."""
    if os.path.isfile(given):  # noqa: PTH113 (Path raises on a list too long for a name)
        path = Path(given)
        with decoding("--failed: the file", "UTF-8", "Save it so."):
            given = path.read_text(codec_for(path, "utf-8"))
    words = []
    for part in re.split(r"[,;\n\[\]]", given):
        part = part.strip(" \t\r\"'")
        if part in known_ids:  # an id may have spaces
            words.append(part)
        else:
            words += part.split()
    return words

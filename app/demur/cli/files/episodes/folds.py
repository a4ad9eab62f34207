"""Dealing episodes into the parts that a report holds out in turn. A subject or a run stays in one part."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur.cli.files.episodes.recordings import Recording, Recordings
from demur.errors import FileError, excerpt
from demur.reading.formats.actions import read_actions
from demur_core.calibration.conformal import items_needed
from demur_core.calibration.seeding import seed_from

FOLDS = 5


class Folds(NamedTuple):
    recordings: Recordings  # without the tasks that are too small to be calibrated by themselves
    of_episodes: list[int]
    parts_runs: bool  # whether some run lies in several folds, so that nothing may be learned
    notes: list[str]


def in_folds(recordings: Recordings, alpha: float, per_task: bool) -> Folds:
    """Deal the episodes so that, whichever fold is held out, the others can set a threshold."""
    episodes, needed = recordings.episodes, items_needed(alpha)
    per_task, seed = per_task and recordings.has_tasks, _seed(episodes)
    folds = _deal(episodes, seed)
    small = _small_tasks(recordings, folds, needed, per_task)
    notes = []

    # One long run leaves nothing to calibrate on if it is held out whole.
    parted: set[str | None] = set()
    if small and recordings.stretch and not recordings.has_subjects:
        parted = small - _small_tasks(recordings, _deal(episodes, seed, small), needed, per_task)
    if parted:
        folds = _deal(episodes, seed, parted)
        small = _small_tasks(recordings, folds, needed, per_task)
        notes.append(
            f"The runs{f' of {_listed(parted)}' * per_task} are too few to be held out whole, so each was "
            "tried on other parts of itself. New runs may get more false alarms than this report shows."
        )

    noun = "subjects with a success" if recordings.has_subjects else f"successful {recordings.noun}"
    lack = (
        f"A report at alpha {alpha:g} needs about {-(-needed * FOLDS // (FOLDS - 1))} {noun}"
        f"{' of each task' * per_task}, since it holds a fifth of them out."
    )
    kept = [number for number, each in enumerate(episodes) if each.task not in small]
    if not kept:
        remedy = "give --no-per-task for one threshold" if per_task else "record more"
        raise FileError(f"{lack} Raise --alpha, or {remedy}.")
    if small:
        notes.append(f"{lack} These are left out, and --no-per-task would keep them: {_listed(small)}.")
    recordings = replace(recordings, episodes=[episodes[n] for n in kept])
    return Folds(recordings, [folds[n] for n in kept], bool(parted), notes)


def _listed(tasks: Collection[str | None]) -> str:
    return excerpt(", ".join(sorted(map(repr, tasks))), 200)


def _seed(episodes: Sequence[Recording]) -> int:
    """Make a seed from the last step of every stream."""
    last_steps = [rows[-1:] for each in episodes for rows in each.streams.values()]
    return seed_from(*(read_actions(step).rows if isinstance(step, list) else step for step in last_steps))


def _deal(episodes: Sequence[Recording], seed: int, parted: Collection[str | None] = ()) -> list[int]:
    """Give each fold its share of every task and outcome.

    A successful run of a task in `parted` is first cut into as many blocks as there are folds.
    """
    sizes, seen = Counter(each.number for each in episodes), Counter[int]()
    groups: defaultdict[tuple[str | int, int], list[int]] = defaultdict(list)
    for place, each in enumerate(episodes):
        is_parted = each.succeeded and each.task in parted
        block = seen[each.number] * FOLDS // sizes[each.number] if is_parted else 0
        groups[each.draw, block].append(place)
        seen[each.number] += 1
    draws = dict.fromkeys(each.draw for each in episodes)
    luck = dict(zip(draws, np.random.default_rng(seed).random(len(draws)), strict=True))

    def order(group: tuple[str | int, int]) -> tuple[bool, str, float, int]:
        members, (draw, block) = [episodes[place] for place in groups[group]], group
        return any(each.succeeded for each in members), members[0].task or "", luck[draw], block

    folds = [0] * len(episodes)
    for turn, group in enumerate(sorted(groups, key=order)):
        for place in groups[group]:
            folds[place] = turn % FOLDS
    return folds


def _small_tasks(
    recordings: Recordings, folds: Sequence[int], needed: int, per_task: bool
) -> set[str | None]:
    """Find the tasks that have too few successes outside some fold."""
    successes: defaultdict[tuple[str | None, int], set[str | int]] = defaultdict(set)
    for place, (each, fold) in enumerate(zip(recordings.episodes, folds, strict=True)):
        if each.succeeded and not each.is_partial:
            successes[each.task if per_task else None, fold].add(each.subject or place)

    def is_small(task: str | None) -> bool:
        sizes = [len(successes[task if per_task else None, fold]) for fold in range(FOLDS)]
        return sum(sizes) - max(sizes) < needed

    return set(filter(is_small, {each.task for each in recordings.episodes}))

"""Deals episodes into the folds that a report holds out in turn, for `held_out.py`.

Related episodes stay in one fold: those of a subject, and the stretches that were cut from one run. Only
where the runs are too few for that is a run parted among the folds.

A *run* is one whole recording, and `episode.number` is its number. Under --stretch it is cut into
*stretches*, each of which counts as an episode. An episode's `draw` is its subject, or else its run.
"""

import math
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
    """Holds the episodes that a report can use, and the fold of each."""

    recordings: Recordings  # without the tasks that are too small to be calibrated by themselves
    of_episodes: list[int]  # each one's fold
    parts_runs: bool  # whether some run lies in several folds, so that nothing may be learned
    notes: list[str]


def in_folds(recordings: Recordings, alpha: float, per_task: bool) -> Folds:
    """Deal the episodes so that, whichever fold is held out, the others can set a threshold."""
    episodes = recordings.episodes
    needed = items_needed(alpha)
    per_task = per_task and recordings.has_tasks
    seed = _seed(episodes)
    folds = _deal(episodes, seed)
    small_tasks = _small_tasks(recordings, folds, needed, per_task)
    notes = []

    # One long run leaves nothing to calibrate on if it is held out whole.
    parted_tasks: set[str | None] = set()
    if small_tasks and recordings.stretch and not recordings.has_subjects:
        folds_if_parted = _deal(episodes, seed, small_tasks)
        parted_tasks = small_tasks - _small_tasks(recordings, folds_if_parted, needed, per_task)
    if parted_tasks:
        folds = _deal(episodes, seed, parted_tasks)
        small_tasks = _small_tasks(recordings, folds, needed, per_task)
        runs = f"The runs of {_listed(parted_tasks)}" if per_task else "The runs"
        notes.append(
            f"{runs} are too few to be held out whole, so each was "
            "tried on other parts of itself. New runs may get more false alarms than this report shows."
        )

    noun = "subjects with a success" if recordings.has_subjects else f"successful {recordings.noun}"
    if per_task:
        noun += " of each task"
    needed_in_all = math.ceil(needed * FOLDS / (FOLDS - 1))
    lack = (
        f"A report at alpha {alpha:g} needs about {needed_in_all} {noun}, since it holds a fifth of them out."
    )
    kept = [number for number, episode in enumerate(episodes) if episode.task not in small_tasks]
    if not kept:
        remedy = "give --no-per-task for one threshold" if per_task else "record more"
        raise FileError(f"{lack} Raise --alpha, or {remedy}.")
    if small_tasks:
        left_out = _listed(small_tasks)
        notes.append(f"{lack} These are left out, and --no-per-task would keep them: {left_out}.")
    recordings = replace(recordings, episodes=[episodes[n] for n in kept])
    return Folds(recordings, [folds[n] for n in kept], bool(parted_tasks), notes)


def _listed(tasks: Collection[str | None]) -> str:
    return excerpt(", ".join(sorted(map(repr, tasks))), 200)


def _seed(episodes: Sequence[Recording]) -> int:
    """Make a seed from the last step of every stream, so that the same file gets the same folds."""
    last_steps = [rows[-1:] for episode in episodes for rows in episode.streams.values()]
    return seed_from(*(read_actions(step).rows if isinstance(step, list) else step for step in last_steps))


def _deal(episodes: Sequence[Recording], seed: int, parted_tasks: Collection[str | None] = ()) -> list[int]:
    """Return each episode's fold, so that every fold has its share of each task and outcome.

    A successful run of a task in `parted_tasks` is first cut into as many blocks as there are folds.
    """
    sizes = Counter(episode.number for episode in episodes)  # of each run, in stretches
    seen = Counter[int]()
    # The places of the episodes that stay together, by their draw and their block.
    groups: defaultdict[tuple[str | int, int], list[int]] = defaultdict(list)
    for place, episode in enumerate(episodes):
        is_parted = episode.succeeded and episode.task in parted_tasks
        block = seen[episode.number] * FOLDS // sizes[episode.number] if is_parted else 0
        groups[episode.draw, block].append(place)
        seen[episode.number] += 1
    draws = dict.fromkeys(episode.draw for episode in episodes)
    random_rank = dict(zip(draws, np.random.default_rng(seed).random(len(draws)), strict=True))

    def order(group: tuple[str | int, int]) -> tuple[bool, str, float, int]:
        """Sort like beside like, so that dealing in turn spreads each outcome and task evenly."""
        draw, block = group
        members = [episodes[place] for place in groups[group]]
        has_success = any(episode.succeeded for episode in members)
        return has_success, members[0].task or "", random_rank[draw], block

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
    for place, (episode, fold) in enumerate(zip(recordings.episodes, folds, strict=True)):
        if episode.succeeded and not episode.is_partial:
            successes[episode.task if per_task else None, fold].add(episode.subject or place)

    def is_small(task: str | None) -> bool:
        sizes = [len(successes[task if per_task else None, fold]) for fold in range(FOLDS)]
        return sum(sizes) - max(sizes) < needed

    return set(filter(is_small, {episode.task for episode in recordings.episodes}))

"""Cutting a long recording where a monitor with the same `stretch` would."""

from dataclasses import replace
from itertools import pairwise

from demur.errors import FileError
from demur.files.episodes.recordings import Recording, Recordings, rows_before


def cut(recording: Recording, length: int, stride: int | None) -> list[Recording]:
    """A boundary is the first step of the slowest stream by which some stream has covered `length` steps."""
    ticks = recording.ticks

    def covered(first: int, end: int) -> int:
        steps = []
        for name, rows in recording.streams.items():
            count = rows_before(end, len(rows), ticks, stride) - rows_before(first, len(rows), ticks, stride)
            steps.append(count * (stride or 1) if name == "chunks" else count)
        return max(steps)

    bounds = [0]
    for tick in range(1, ticks):
        if covered(bounds[-1], tick) >= length:
            bounds.append(tick)
    return [
        replace(
            recording,
            place=f"{recording.place}, from step {covered(0, first)}",
            streams=recording.between(first, end, stride),
            start=covered(0, first),
        )
        for first, end in pairwise([*bounds, ticks])
    ]


def in_stretches(recordings: Recordings, length: int) -> Recordings:
    stride = recordings.stride
    pieces = [piece for each in recordings.episodes for piece in cut(each, length, stride)]
    # A short stretch scores low. Among the successes it would pull the threshold under what a full one needs.
    kept = [each for each in pieces if not each.succeeded or each.steps(stride) >= length]
    if not any(each.succeeded for each in kept):
        longest = max(each.steps(stride) for each in recordings.episodes if each.succeeded)
        raise FileError(f"--stretch {length} is over the longest successful episode, of {longest} steps.")
    notes = [
        f"The episodes were cut into {len(kept):,} stretches of {length} steps. The promise is then for one "
        "stretch, and takes stretches to be independent: those of a few long runs are less so than of many."
    ]
    if len(kept) < len(pieces):
        notes.append(f"The shorter ends of {len(pieces) - len(kept):,} successful episodes were left out.")
    if not all(each.succeeded for each in kept):
        notes.append("Every stretch of a failed episode counts as failed.")
    return replace(recordings, episodes=kept, notes=recordings.notes + notes, stretch=length)

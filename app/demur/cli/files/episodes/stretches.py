"""Cuts long recordings into stretches, just where a monitor with the same `stretch` would.

Work with no end has no episodes to make a promise about, so each stretch of so many steps counts as one.

A *stream* is one thing that is recorded, such as the actions. A *control step* is one executed action. The
stream `chunks` has a row for each call to the policy, which comes every `stride` control steps.
"""

from dataclasses import replace
from itertools import pairwise

from demur.cli.files.episodes.recordings import Recording, Recordings, rows_before
from demur.errors import FileError


def cut(recording: Recording, length: int, stride: int | None) -> list[Recording]:
    """Cut one recording into stretches of `length` control steps, and a shorter end.

    A stretch ends at the first tick, or step of the slowest stream, by which some stream has covered
    `length`.
    """
    ticks = recording.ticks

    def covered(first: int, end: int) -> int:
        """Count the control steps from one tick up to another."""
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
    """Cut every episode, and mark the short ends.

    An end may score lower than a full stretch, being shorter, or higher, since work ends differently from
    how it goes on. The mark lets a calibration allow for both.
    """
    stride = recordings.stride
    pieces = [piece for episode in recordings.episodes for piece in cut(episode, length, stride)]
    pieces = [replace(piece, is_partial=piece.steps(stride) < length) for piece in pieces]
    if all(piece.is_partial for piece in pieces if piece.succeeded):
        longest = max(episode.steps(stride) for episode in recordings.episodes if episode.succeeded)
        raise FileError(f"--stretch {length} is over the longest successful episode, of {longest} steps.")
    n_partial = sum(piece.is_partial for piece in pieces)
    ends = f", of which {n_partial:,} are a run's shorter end" if n_partial else ""
    notes = [f"The episodes were cut into {len(pieces):,} stretches of {length} steps{ends}."]
    if not all(piece.succeeded for piece in pieces):
        notes.append("Every stretch of a failed episode counts as failed.")
    return replace(recordings, episodes=pieces, notes=recordings.notes + notes, stretch=length)

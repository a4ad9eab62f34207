"""Counting control steps, so that work with no end can be judged a stretch at a time.

A *stretch* is a fixed number of control steps that is scored as an episode of its own. A row of `chunks`
covers `stride` control steps, and a row of any other stream covers one. `StepQueue` asks here where a
stretch ends, by giving the `counts` of the rows in one call's streams.
"""

from demur_client.steps import RowCounts


class Stretch:
    """Counts the control steps of the stretch under way. It is full once a stream has covered `length`.

    `start` is the control step of the episode at which it began.
    """

    def __init__(self, length: int, stride: int | None, start: int = 0) -> None:
        self.length = length
        self.stride = stride
        self.start = start
        self._covered: dict[str, int] = {}  # the control steps of each stream

    def _steps_per_row(self, stream: str) -> int:
        if stream == "chunks":
            return self.stride or 1
        return 1

    def _covered_after(self, counts: RowCounts) -> int:
        """Return the most control steps that one of these streams covers, once it has these rows too."""
        covered = (
            self._covered.get(name, 0) + rows * self._steps_per_row(name) for name, rows in counts.items()
        )
        return max(covered, default=0)

    def is_full_for(self, counts: RowCounts) -> bool:
        """Say whether the stretch is full before a call with these streams.

        Only the call's own streams count: a chunk's actions may come in the calls after it.
        """
        no_rows = dict.fromkeys(counts, 0)
        return self._covered_after(no_rows) >= self.length

    def plus(self, counts: RowCounts) -> "Stretch":
        """Return a copy of the stretch that has these rows too."""
        longer = Stretch(self.length, self.stride, self.start)
        newly_covered = {name: self._covered_after({name: rows}) for name, rows in counts.items()}
        longer._covered = self._covered | newly_covered
        return longer

    def following(self, counts: RowCounts) -> "Stretch":
        """Return the next stretch, which is empty and starts where these streams have got to."""
        no_rows = dict.fromkeys(counts, 0)
        return Stretch(self.length, self.stride, self.start + self._covered_after(no_rows))

    def cuts(self, counts: RowCounts) -> list[RowCounts]:
        """Return, for each end of a stretch inside a call, how many of each stream's rows come before it.

        A stretch ends only between two *ticks*, which are the steps of the call's slowest stream.
        """
        n_ticks = min(counts.values(), default=0)
        if n_ticks < 2 or self._covered_after(counts) <= self.length:
            return []
        cuts: list[RowCounts] = []
        stretch = self
        last_cut = dict.fromkeys(counts, 0)
        for tick in range(1, n_ticks):
            before_tick = {name: self._rows_before(tick, n_ticks, rows) for name, rows in counts.items()}
            since_last_cut = {name: before_tick[name] - last_cut[name] for name in counts}
            if stretch._covered_after(since_last_cut) >= self.length:
                cuts.append(before_tick)
                stretch = Stretch(self.length, self.stride)
                last_cut = before_tick
        return cuts

    def _rows_before(self, tick: int, n_ticks: int, n_rows: int) -> int:
        """Return how many of a stream's `n_rows` come before a tick."""
        if self.stride:
            n_chunks = (n_rows + self.stride - 1) // self.stride  # the last may be executed in part
            if n_chunks == n_ticks:
                return tick * self.stride
        return tick * n_rows // n_ticks

"""Defines `demur mutation`. The work is done in `files/mutation_study.py`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli.console import complain, print_table, progress, short_errors


def mutation(
    root: Annotated[
        Path, typer.Argument(help="The folder that holds experiment_results_mc_dropout and the like.")
    ],
    out: Annotated[Path, typer.Option(help="Where the CSV files go.")],
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Detections under it are left out.")] = 0.01,
) -> None:
    """Find which mutants of a detector, such as those with dropout, the test images tell from it.

    It reads the folders of predictions that DeepLUQ writes.
    """
    from demur.cli.files.deepluq_layout import find_experiments
    from demur.cli.files.mutation_study import run_study

    with short_errors():
        experiments = find_experiments(root)
        with progress() as bar:
            total = sum(sum(map(len, experiment.mutants.values())) for experiment in experiments)
            task = bar.add_task("Comparing images", total=total)
            study = run_study(experiments, out, min_score, lambda: bar.advance(task))
    verdicts = [row["killed_either"] for row in study.summary if row["killed_either"] is not None]
    if verdicts:
        print_table(study.summary)
        typer.echo(f"{sum(verdicts)} of {len(verdicts)} scored mutants were killed. The tables are in {out}.")
    for problem in study.problems:
        complain(problem)
    raise typer.Exit(1 if study.problems else 0)

"""Undoes what an interrupted run left changed."""

import asyncio
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rackbench.benchmark.changes import Changes
from rackbench.benchmark.journal import JOURNAL, Journal, holding, journal_paths
from rackbench.benchmark.processes import end_processes
from rackbench.benchmark.signals import diverting_signals
from rackbench.connections import shells
from rackbench.core.clock import Clock
from rackbench.core.errors import InputError, RackbenchError
from rackbench.core.run.manifest import read_manifest


class Restored(NamedTuple):
    run: Path
    unrestored: list[str]


def restore(run: Path | None = None) -> list[Restored]:
    """One run, or every run of this user that has something to undo."""
    journals, damaged = [], []
    for path in journal_paths():
        try:
            journals.append(Journal.load(path))
        except InputError as error:  # it must not keep the other runs' machines changed
            damaged.append(Restored(path, [f"{error}; `rackbench restore RUN` uses the copy in the run"]))
    if run:
        return [_restore(journal) for journal in _journals_of(run, journals)]
    return [*map(_restore, journals), *damaged]


def _journals_of(run: Path, known: list[Journal]) -> list[Journal]:
    if (run / JOURNAL).exists():
        # The run may have moved, or come from another controller. The state folder's copy is written first.
        copy = Journal.load(run / JOURNAL)
        journal = next((each for each in known if each.token == copy.token), copy)
        return [journal.model_copy(update={"run": run.absolute()})]
    journals = [each for each in known if each.run.resolve() == run.resolve()]
    if not journals:
        read_manifest(run)  # a mistyped path must not pass for a run with nothing to undo
    return journals


def _restore(journal: Journal) -> Restored:
    try:
        with holding([each.host for each in journal.settings]), diverting_signals(lambda name: None):
            return Restored(journal.run, asyncio.run(_undo(journal)))
    except RackbenchError as error:
        return Restored(journal.run, [str(error)])


async def _undo(journal: Journal) -> list[str]:
    clock, environment = Clock(), shells.child_environment(journal.secret_variables)
    await end_processes(journal.token, clock)
    return await Changes(journal, partial(shells.shell_for, environment=environment), clock).restore()

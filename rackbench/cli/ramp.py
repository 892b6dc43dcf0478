"""The commands that change machines: run and restore."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rackbench.cli.output import json_option, plain, show_findings, show_json, stderr, working
from rackbench.core.errors import InputError, RackbenchError
from rackbench.core.units import format_duration, format_power

if TYPE_CHECKING:
    from rackbench.api.run import Outcome, Progress

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--site", type=_PATH, required=True, help="The site file: racks, feeds and sources.")
@click.option("--plan", type=_PATH, required=True, help="The plan file: loads, hold times and the job.")
@click.option("--costs", type=_PATH, help="The costs file.")
@click.option("--out", type=_PATH, required=True, help="The new run's folder.")
@click.option("--yes", is_flag=True, help="Do not ask. No check is skipped.")
@json_option
def run(site: Path, plan: Path, costs: Path | None, out: Path, yes: bool, as_json: bool) -> None:
    """Ramp a rack through GPU power caps, put them back, and report."""
    from rackbench.api import run as api
    from rackbench.api.analyze import analyze
    from rackbench.api.report import write_report

    inputs = api.RampInputs.load(site, plan, costs)
    with closing(_ProgressLine()) as line:
        outcome = api.run(inputs, out, partial(_confirm, yes=yes), line.show)
    _show_outcome(outcome)
    if outcome.stages:
        try:
            with working("Analyzing"):
                findings = analyze(out)
                write_report([findings], out / "report.html")
            show_findings(findings, as_json)
            _say(f"Report: {out / 'report.html'}")
            if outcome.exit_status:  # the findings have pushed it off the screen
                _show_outcome(outcome)
        except (RackbenchError, OSError) as error:
            _say(f"The run is in {out}, but it could not be reported: {error}")
            sys.exit(outcome.exit_status or RackbenchError.exit_status)
    sys.exit(outcome.exit_status)


@click.command()
@click.argument("run", type=_PATH, required=False)
@json_option
def restore(run: Path | None, as_json: bool) -> None:
    """End an interrupted run's job and put its caps back. Without RUN: every such run."""
    from rackbench.api import restore as api

    with working("Restoring"):
        results = api.restore(run)
    if as_json:
        show_json({"runs": [{"run": str(each.run), "unrestored": each.unrestored} for each in results]})
    else:
        for each in results:
            verdict = "not restored" if each.unrestored else "every cap is back as it was found"
            click.echo(plain("\n  ".join([f"{each.run}: {verdict}", *each.unrestored])))
        if not results:
            click.echo("Nothing to restore.")
    if any(each.unrestored for each in results):
        sys.exit(RackbenchError.exit_status)


def _confirm(changes: list[str], yes: bool) -> None:
    _say("\n  - ".join(["This run will:", *changes]))
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError("Nothing was changed. There is no terminal to ask on; pass --yes to agree to this")
    with suppress(click.Abort):
        if click.confirm("Go ahead?", err=True):
            return
    raise RackbenchError("Declined. Nothing was changed.")


class _ProgressLine:
    """A spinner on a terminal, and in a log one line for each new activity."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._update: Callable[[str], None] | None = None
        self._activity = ""

    def show(self, progress: "Progress") -> None:
        text = (
            f"{format_duration(progress.elapsed_s)}: {progress.activity}; "
            f"rack {format_power(progress.rack_power_w)}, hottest GPU {progress.hottest_gpu_c:.0f} °C"
        )
        if stderr.is_terminal:
            self._update = self._update or self._stack.enter_context(working(text))
            self._update(text)
        elif progress.activity != self._activity:
            _say(text)
        self._activity = progress.activity

    def close(self) -> None:
        with suppress(OSError):
            self._stack.close()


def _show_outcome(outcome: "Outcome") -> None:
    if outcome.stop:
        _say(f"Stopped: {outcome.stop.reason}")
    if outcome.unrestored:
        advice = "Once the load is gone and the nodes answer, run `rackbench restore`."
        _say("\n  - ".join(["Not restored:", *outcome.unrestored]) + f"\n{advice}")
    else:
        _say("Every cap is back as it was found.")


def _say(text: str) -> None:
    with suppress(OSError):  # after a hang-up there is no terminal, and the report is still wanted
        click.echo(plain(text), err=True)

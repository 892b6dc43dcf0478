"""`demo`: the real ramp and collectors on two simulated racks."""

import asyncio
import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from rackbench.api.analyze import analyze
from rackbench.api.report import write_report
from rackbench.api.run import RampInputs, run_ramp
from rackbench.core.errors import RackbenchError
from rackbench.core.run.recorder import require_unused
from rackbench.models.findings import Findings
from rackbench.simulator.clock import SteppedClock
from rackbench.simulator.design import RackDesign
from rackbench.simulator.rack import SimulatedRack

_DESIGNS = (RackDesign(cooling="dlc"), RackDesign(cooling="rdhx"))
_SETTINGS = Path(str(files("rackbench") / "config" / "demo"))


def demo(out: Path, say: Callable[[str], None] = lambda _: None) -> list[Findings]:
    """Writes a run for each rack, named after its cooling, and `report.html`."""
    require_unused(out)
    findings = []
    for design in _DESIGNS:
        with TemporaryDirectory() as scratch:
            asyncio.run(_ramp(design, Path(scratch), out / design.cooling, say))
        findings.append(analyze(out / design.cooling))
    say("Drawing the report")
    write_report(findings, out / "report.html")
    return findings


async def _ramp(design: RackDesign, scratch: Path, out: Path, say: Callable[[str], None]) -> None:
    """The only shell and job here are the simulator's, which start no process and reach no GPU."""
    clock = SteppedClock()
    async with SimulatedRack(design, clock, scratch) as rack:
        os.environ.update(rack.secrets)
        (scratch / "site.toml").write_text(rack.site_text, encoding="utf-8")
        ramp = run_ramp(
            RampInputs.load(scratch / "site.toml", _SETTINGS / "plan.toml", _SETTINGS / "costs.toml"),
            out,
            clock=clock,
            shell_for=rack.shell,
            workload=rack.job,
            simulated=True,
            progress=lambda progress: say(f"Simulated {design.cooling} rack: {progress.activity}"),
        )
        outcome = await clock.spawn(ramp)
    if outcome.stop and outcome.stop.kind == "failure":
        raise RackbenchError(f"the simulated ramp failed: {outcome.stop.reason}")

"""Commands for the first five minutes."""

from pathlib import Path

import click

from rackbench.cli.output import json_option, show_findings, show_json, stderr, stdout, working


@click.command()
@click.option("--out", type=Path, default="rackbench-demo", show_default=True, help="A new folder.")
@json_option
def demo(out: Path, as_json: bool) -> None:
    """Ramp two simulated racks, DLC and RDHx, and compare them. Needs no hardware."""
    with working("Starting the simulated racks") as say:
        from rackbench.api.demo import demo
        from rackbench.reports.content.comparison import describe_comparison
        from rackbench.reports.terminal import print_part

        racks, comparison = demo(out, say)
    if as_json:
        runs = [findings.model_dump(mode="json") for findings in racks]
        show_json({"simulated": True, "runs": runs, "comparison": comparison.model_dump(mode="json")})
    else:
        for findings in racks:
            show_findings(findings, as_json=False)
        print_part(describe_comparison(comparison), stdout)
    stderr.print(f"Open {out / 'report.html'}", soft_wrap=True)


@click.command()
@click.argument("folder", type=Path, default=".")
def init(folder: Path) -> None:
    """Write commented site, plan and costs files to edit."""
    from rackbench.api.init import init

    for path in init(folder):
        click.echo(f"Wrote {path}")
    click.echo("Next: describe your rack in site.toml, and try each device with `rackbench probe ADDRESS`.")

"""`analyze`: at most 6 times a polars pass over 10 million samples; 48 hours in linear time and 2 GB."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

RACKBENCH = [sys.executable, "-m", "rackbench"]
MINUTE_MEANS = """
import sys, polars as pl
minute = pl.col("time").dt.truncate("1m")
means = pl.scan_parquet(sys.argv[1]).group_by("entity", "metric", minute).agg(pl.col("value").mean())
means.collect(engine="streaming")
"""


class Timed(NamedTuple):
    wall_s: float
    peak_mb: float


def timed(*command: object, repeats: int = 3) -> Timed:
    """The fastest of a few whole processes."""
    runs = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {command}")
        runs.append(Timed(time.perf_counter() - start_s, usage.ru_maxrss / 1024))
    return min(runs)


def long_run(folder: Path, hours: float) -> int:
    """Made in another process: a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_write, folder, round(hours * 3600)).result()


def _write(folder: Path, duration_s: int) -> int:
    from perf.long_run import write_run

    return write_run(folder, duration_s)


def main() -> None:
    with TemporaryDirectory() as scratch:
        run, table, two_days = (Path(scratch) / name for name in ("run", "table.parquet", "two-days"))
        samples = long_run(run, 5.05)
        timed(*RACKBENCH, "export", run, "--to", table, repeats=1)
        settings = ["--site", run / "inputs/site.toml", "--costs", run / "inputs/costs.toml"]
        peer = timed(sys.executable, "-c", MINUTE_MEANS, table)
        print(f"{samples:,} samples; polars, means for each minute: {peer.wall_s:.2f} s")
        ours = {name.name: timed(*RACKBENCH, "analyze", name, *settings, "--json") for name in (run, table)}
        for name, each in ours.items():
            ratio = each.wall_s / peer.wall_s
            print(f"analyze {name}: {each.wall_s:.2f} s, {ratio:.1f} times, {each.peak_mb:.0f} MB")
        more_samples = long_run(two_days, 48)
        long = timed(*RACKBENCH, "analyze", two_days, "--json", repeats=1)
    growth = long.wall_s / ours["run"].wall_s
    print(f"48 hours: {long.wall_s:.1f} s, {long.peak_mb:.0f} MB")
    print(f"that is {growth:.1f} times the time for {more_samples / samples:.1f} times the samples")
    fast = all(each.wall_s <= 6 * peer.wall_s for each in ours.values())
    met = fast and growth <= more_samples / samples and long.peak_mb < 2000
    print(f"the targets are {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()

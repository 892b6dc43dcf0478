"""`report` to HTML: at most twice the time of `analyze` plus 3 s, and under 5 MB for 48 hours."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from perf.analysis import RACKBENCH, long_run, timed

HOURS_AND_REPEATS = ((0.5, 3), (5, 3), (48, 1))


def meets_targets(hours: float, repeats: int) -> bool:
    with TemporaryDirectory() as scratch:
        run, page = Path(scratch) / "run", Path(scratch) / "report.html"
        long_run(run, hours)
        analyze_s = timed(*RACKBENCH, "analyze", run, "--json", repeats=repeats).wall_s
        report_s = timed(*RACKBENCH, "report", run, "-o", page, repeats=repeats).wall_s
        size_mb = page.stat().st_size / 1e6
    allowed_s = 2 * analyze_s + 3
    print(
        f"{hours:g} hours: analyze {analyze_s:.1f} s, "
        f"report {report_s:.1f} s of {allowed_s:.1f} s allowed, {size_mb:.1f} MB"
    )
    return report_s <= allowed_s and size_mb < 5


def main() -> None:
    results = [meets_targets(*case) for case in HOURS_AND_REPEATS]
    print(f"the targets are {'met' if all(results) else 'missed'}")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

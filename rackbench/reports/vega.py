"""The JavaScript that draws the charts of an HTML report."""

import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"


@cache
def start_bundling() -> Future[str]:
    """It takes seconds, so it starts early and runs beside other work."""
    return ThreadPoolExecutor(1).submit(_bundle)


def _bundle() -> str:
    # vl-convert holds the GIL, hence the process. -P keeps the current folder out of its imports.
    done = subprocess.run([sys.executable, "-P", "-c", _BUNDLE], capture_output=True, check=True)
    return done.stdout.decode()

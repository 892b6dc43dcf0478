"""Starts programs on loopback, and measures what they use."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

PATIENCE_S = 240


def loopback_hosts(subnet: int, count: int) -> list[str]:
    """Each device gets its own address. Linux answers on all of 127.0.0.0/8."""
    return [f"127.{subnet}.{number // 250}.{number % 250 + 1}" for number in range(count)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline_s:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.2)


def wait_for_port(host: str, port: int) -> None:
    def is_open() -> bool:
        with socket.socket() as client:
            return client.connect_ex((host, port)) == 0

    wait_for(is_open, f"{host}:{port}")


@contextmanager
def running(log: Path, program: str, *arguments: object, **variables: str) -> Iterator[psutil.Popen]:
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin") or sys.exit(f"needs {program}")
    with log.open("w") as output:
        process = psutil.Popen(
            [path, *map(str, arguments)], stdout=output, stderr=subprocess.STDOUT, env=os.environ | variables
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait(PATIENCE_S)
        elif process.returncode:
            print(f"{program} failed:\n{log.read_text()[-2000:]}", file=sys.stderr)


def cpu_s(process: psutil.Process) -> float:
    """User and system time of all threads."""
    times = process.cpu_times()
    return float(times.user + times.system)

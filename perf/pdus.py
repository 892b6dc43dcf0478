"""100 PDUs at 1 Hz: at most a third of snmp_exporter's CPU for each value."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from perf.devices.pdus import COLUMNS, OIDS, pdus
from perf.processes import free_port, running, wait_for_port
from perf.recording import COMMUNITY, Peer, judge_against_peers, measure, options


class _Scraper(threading.Thread):
    """Asks for each target once a second, as Prometheus would. Its own CPU is charged to nobody."""

    def __init__(self, port: int, targets: Sequence[str]) -> None:
        super().__init__()
        self._port, self._targets = port, targets
        self.values = 0
        self.done = threading.Event()

    def run(self) -> None:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=30)) as connection:
            while not self.done.wait(1 - time.monotonic() % 1):
                for target in self._targets:
                    connection.request("GET", f"/snmp?module=pdu&target={target}")
                    self.values += connection.getresponse().read().count(b"\nreading_")


@contextmanager
def snmp_exporter(folder: Path, targets: Sequence[str], method: str, oids: Sequence[str]) -> Iterator[Peer]:
    index = [{"labelname": "row", "type": "gauge"}]
    metrics = [
        {"name": f"reading_{number}", "oid": column, "type": "gauge", "indexes": index}
        for number, column in enumerate(COLUMNS)
    ]
    module = {method: oids, "metrics": metrics, "max_repetitions": 40, "auth": {"community": COMMUNITY}}
    (folder / f"{method}.yml").write_text(json.dumps({"pdu": module}))
    port = free_port()
    arguments = [f"--config.file={folder}/{method}.yml", f"--web.listen-address=127.0.0.1:{port}"]
    with running(folder / f"{method}.log", "prometheus-snmp-exporter", *arguments) as process:
        wait_for_port("127.0.0.1", port)
        scraper = _Scraper(port, targets)
        scraper.start()
        try:
            yield Peer(f"snmp_exporter ({method})", process, lambda: scraper.values)
        finally:
            scraper.done.set()
            scraper.join()


def main() -> None:
    window_s = options(__doc__).parse_args().seconds
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            pdus(folder / "pdus", 100) as addresses,
            snmp_exporter(folder, addresses, "get", OIDS) as getting,
            snmp_exporter(folder, addresses, "walk", list(COLUMNS)) as walking,
        ):
            sources = [{"entity": f"pdu{n}", "url": f"snmp://{at}"} for n, at in enumerate(addresses)]
            measured = measure(folder, sources, [getting, walking], window_s)
    judge_against_peers(measured, 1 / 3)


if __name__ == "__main__":
    main()

"""APC rPDU2 units with three phases, six banks and 24 metered outlets: 70 readings each."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from perf.processes import free_port, loopback_hosts, running
from perf.recording import COMMUNITY

_RPDU2 = "1.3.6.1.4.1.318.1.1.26"
_TABLES = [  # entry, columns of readings, rows
    ("4.3.1", (5, 6, 9, 16), 1),
    ("6.3.1", (5, 6, 7, 8), 3),
    ("8.3.1", (5,), 6),
    ("9.4.3.1", (6, 7), 24),
]
COLUMNS = {f"{_RPDU2}.{entry}.{column}": rows for entry, columns, rows in _TABLES for column in columns}
OIDS = [f"{column}.{row + 1}" for column, rows in COLUMNS.items() for row in range(rows)]


@contextmanager
def pdus(folder: Path, count: int) -> Iterator[list[str]]:
    """Gives each host:port."""
    folder.mkdir()
    port = free_port()
    addresses = [f"{host}:{port}" for host in loopback_hosts(72, count)]
    settings = [
        f"rocommunity {COMMUNITY} 127.0.0.0/8",
        "sysObjectID .1.3.6.1.4.1.318.1.3.4.6",
        *(f"override .{oid} integer {200 + number}" for number, oid in enumerate(OIDS)),
    ]
    (folder / "snmpd.conf").write_text("\n".join(settings) + "\n")
    arguments = ["-f", "-Ln", "-C", "-c", folder / "snmpd.conf", "-I", "-smux", ",".join(addresses)]
    with running(
        folder / "snmpd.log", "snmpd", *arguments, MIBS="", SNMP_PERSISTENT_DIR=str(folder / "state")
    ):
        yield addresses

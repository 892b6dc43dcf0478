"""net-snmp's agent, dressed as a small APC PDU."""

import os
import socket
import subprocess
from contextlib import contextmanager

from tests.support import free_port, program, running, wait_for

POWER_W = 4200
_PDU = ".1.3.6.1.4.1.318.1.1.26"
_VALUES = {
    "3.0": 1,
    "4.3.1.2.1": 1,
    "4.3.1.5.1": POWER_W // 10,
    "6.3.1.2.1": 1,
    "6.3.1.3.1": 1,
    "6.3.1.5.1": 84,
}


@contextmanager
def snmpd(folder, access, port=None):
    """Serve on loopback to those whom the lines of `access` let in. Yields the port.

    Started again in the same folder, it has the same engine id and one more boot.
    """
    port, log = port or free_port(socket.SOCK_DGRAM), folder / "snmpd.log"
    lines = [f"agentaddress udp:127.0.0.1:{port}", "sysObjectID .1.3.6.1.4.1.318.1.3.4.6", *access]
    lines += [f"override {_PDU}.{oid} integer {value}" for oid, value in _VALUES.items()]
    (folder / "agent.conf").write_text("\n".join(lines) + "\n")
    saved = folder / "state" / "snmpd.conf"
    files = ",".join(str(each) for each in (folder / "agent.conf", saved) if each.exists())
    command = [program("snmpd"), "-f", "-Lo", "-C", "-c", files, "-I", "-smux"]
    env = {**os.environ, "MIBS": "", "SNMP_PERSISTENT_DIR": str(saved.parent)}
    with log.open("w") as output, running(command, env=env, stdout=output, stderr=subprocess.STDOUT) as agent:
        wait_for(lambda: agent.poll() is not None or "NET-SNMP version" in log.read_text(), "snmpd")
        assert agent.poll() is None, log.read_text()
        yield port

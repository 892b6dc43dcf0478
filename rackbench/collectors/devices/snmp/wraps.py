"""Keeps 32-bit counters rising when they wrap."""

from collections.abc import Mapping, Sequence

from rackbench.collectors.devices.snmp.transport import Value

SPAN = 2**32
LONGEST_STEP = 2**26  # a drop that would mean more than this between two polls is a restart


class Wraps:
    """A counter that was cleared or restarted passes as it is, and so is its own new baseline."""

    def __init__(self, oids: Sequence[str]) -> None:
        self._last = dict.fromkeys(oids, 0)
        self._carried: dict[str, int] = {}

    def undone(self, reply: Mapping[str, Value]) -> Mapping[str, Value]:
        for oid, last in self._last.items():
            if type(raw := reply.get(oid)) is not int or raw < 0:
                continue
            self._last[oid] = raw
            if raw < last:
                if 0 < raw + SPAN - last <= LONGEST_STEP and last < SPAN:
                    self._carried[oid] = self._carried.get(oid, 0) + SPAN
                else:
                    self._carried.pop(oid, None)
        if not self._carried:
            return reply
        whole = dict(reply)
        for oid, carried in self._carried.items():
            if type(raw := reply.get(oid)) is int and raw >= 0:
                whole[oid] = raw + carried
        return whole

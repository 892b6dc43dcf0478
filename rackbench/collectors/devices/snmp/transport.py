"""The little that we need of an SNMP library."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Protocol

Value = int | float | bytes | str | None
"""Text comes as bytes, and an OID as a str."""

ROWS_PER_REPLY = 20


class Transport(Protocol):
    """One request at a time, with no retry. A request may be canceled and made again."""

    bad_reply: type[Exception]  # what the library raises for a reply that it cannot read

    async def get(self, oids: Sequence[str]) -> Mapping[str, Value]:
        """Leaves out what the device lacks. Empty if it refused the request, as it does one too large."""

    def walk(self, oid: str) -> AsyncIterator[tuple[str, Value]]:
        """What lies below `oid`. After a canceled step, the next one asks for the same rows."""

    def close(self) -> None: ...

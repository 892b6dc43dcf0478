"""What a control has to provide. `Changes` owns the journal, reading back and restoring."""

from typing import Protocol

from rackbench.core.shell import Shell


class Control(Protocol):
    """Numeric settings of one kind, each under a key that outlives a reboot. Failures are SourceError."""

    async def read(self, shell: Shell) -> dict[str, float]: ...

    async def apply(self, shell: Shell, key: str, value: float) -> None: ...

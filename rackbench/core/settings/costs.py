"""The costs file."""

from rackbench.core.settings.base import Settings


class Costs(Settings):
    currency: str = "USD"

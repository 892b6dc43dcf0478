"""The currents of the banks inside a PDU."""

import re

import numpy as np

from rackbench.models.facility.window import Window
from rackbench.models.telemetry import Floats

_BANK = re.compile(r"(?P<bank>.*/bank\d+)(/L[123])?")


def banks_of(feed: str, window: Window) -> list[str]:
    matches = [match for each in window.currents_under(feed) if (match := _BANK.fullmatch(each))]
    return list(dict.fromkeys(match["bank"] for match in matches))


def bank_current_a(feed: str, bank: str, window: Window) -> Floats:
    """Of a bank with several poles, the fullest."""
    poles = [each for each in window.currents_under(feed) if each == bank or each.startswith(f"{bank}/L")]
    current_a: Floats = np.fmax.reduce([window.level("current_a", pole) for pole in poles])
    return current_a


def lines_from_banks(feed: str, window: Window) -> Floats | None:
    """Banks 1, 2, 3 lie across L1-L2, L2-L3, L3-L1, and so on. Two that share a line are 120° apart."""
    banks = banks_of(feed, window)
    if not banks or len(banks) % 3:
        return None
    pair_a = np.zeros((3, len(window.slots)))
    for bank in banks:
        pair_a[(int(bank.rpartition("bank")[2]) - 1) % 3] += bank_current_a(feed, bank, window)
    other_a = np.roll(pair_a, 1, axis=0)
    line_a: Floats = np.sqrt(pair_a**2 + other_a**2 + pair_a * other_a)
    return line_a

"""pyghmi's session, mended for polling many BMCs from many threads."""

import socket
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from pyghmi.ipmi.private import session as pyghmi

_CLOSE_SESSION = (0x06, 0x3C)


class _Inbox(deque[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.arrived, self.in_use = threading.Event(), threading.RLock()

    def append(self, packet: Any) -> None:
        super().append(packet)
        self.arrived.set()


class PyghmiSession(pyghmi.Session):  # type: ignore[misc]
    forbidsock = ()
    logged: int

    def __new__(cls, *_login: Any) -> Self:
        """pyghmi would hand out an earlier session with the same login, which may be closing."""
        return object.__new__(cls)

    def login(self) -> None:
        self.pktqueue = _Inbox()
        super().login()

    def process_pktqueue(self) -> None:
        with self.pktqueue.in_use:  # `dispatch` calls it from other threads
            super().process_pktqueue()

    def awaitresponse(self, *request: Any) -> None:
        """pyghmi sleeps until its next retry if the reply comes before it starts to wait."""
        self.pktqueue.arrived.clear()
        self.process_pktqueue()
        if self.lastresponse is None and self.pktqueue.arrived.wait(pyghmi.initialtimeout):
            self.process_pktqueue()
        super().awaitresponse(*request)

    def _assignsocket(self, forbiddensockets: Sequence[socket.socket] = ()) -> socket.socket:
        """pyghmi would listen on every interface. Use only the one that leads to the BMC."""
        if not pyghmi.iosockets:  # it wakes its thread through the first socket
            pyghmi.myself = "127.0.0.1"
            pyghmi.Session._assignsocket((socket.AF_INET, 0, 0, "", (pyghmi.myself, 0)))
        family = socket.AF_INET6 if ":" in self.bmc else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((self.bmc, self.port))  # sends nothing
            host, _, *scope = route.getsockname()
        bmc_address = socket.getaddrinfo(self.bmc, self.port, type=socket.SOCK_DGRAM)[0][4]
        sessions_by_port = self.bmc_handlers.setdefault(bmc_address, {})
        usable = (each for each in self.socketpool if each.getsockname()[1] not in sessions_by_port)
        found: socket.socket | None = next((each for each in usable if each.getsockname()[0] == host), None)
        found = found or pyghmi.Session._assignsocket((family, 0, 0, "", (host, 0, *scope)))
        self.socketpool[found] = self.socketpool.get(found, 0) + 1
        sessions_by_port[found.getsockname()[1]] = self
        return found

    def _mark_broken(self, error: str | None = None) -> None:
        """pyghmi would wait for the logout of a dead BMC while it holds a lock that all sessions need."""
        if self.logged:
            self.lastpayload, self.logged = None, 0
            self._send_ipmi_net_payload(*_CLOSE_SESSION, self.sessionid.to_bytes(4, "little"), retry=False)
        super()._mark_broken(error)

    def _get_session_challenge(self) -> None:
        """IPMI 1.5 meets a wrong password with silence, so we would keep trying it."""
        self.onlogon({"error": "it offers only IPMI 1.5, and 2.0 is needed"})

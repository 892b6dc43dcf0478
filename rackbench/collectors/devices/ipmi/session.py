"""An IPMI 2.0 session through pyghmi. Every call blocks."""

import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from pyghmi.exceptions import PyghmiException

from rackbench.collectors.devices.ipmi.pyghmi_session import PyghmiSession
from rackbench.core.errors import LoginRefusedError, SourceError

_USER_PRIVILEGE = 2  # enough to read, too little to switch a server off
_LOGIN_TIMEOUT_S = 30.0
_PASSING_FAILURES = ("Insufficient resources", "Session ID", "slot", "busy", "Session failed")
_DISPATCH_S = 0.02
_dispatching = threading.Lock()


class Session:
    def __init__(self) -> None:
        self.is_abandoned = False  # set from another thread, to end a long series of requests
        self._session: Any = None

    def log_in(self, host: str, port: int, user: str, password: str) -> None:
        outcomes: list[dict[str, Any]] = []
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            address = min(found, key=lambda each: each[0] != socket.AF_INET)[4][0]
            self._session = PyghmiSession(
                address, user.encode(), password.encode(), port, None, outcomes.append, _USER_PRIVILEGE
            )
        except (OSError, UnicodeError) as error:
            raise SourceError(f"cannot reach {host}: {error}") from None
        deadline_s = time.monotonic() + _LOGIN_TIMEOUT_S
        while not (outcomes or (self._session.logged and not self._session.logging)):
            if self.is_abandoned or time.monotonic() > deadline_s:
                break
            if not dispatch(_DISPATCH_S):
                time.sleep(_DISPATCH_S)
        if not self._session.logged:
            raise _login_error(outcomes[0].get("error", "timeout") if outcomes else "timeout")
        self._session.logontries = 0  # the poller logs in again; pyghmi doing so as well can deadlock

    def raw_command(
        self, netfn: int, command: int, data: Sequence[int] = (), rslun: int = 0
    ) -> dict[str, Any]:
        """The reply has a completion `code`, and `data` if that is 0."""
        if self.is_abandoned:
            raise SourceError("the session is closed")
        try:
            reply: dict[str, Any] = self._session.raw_command(netfn, command, data=data, rslun=rslun)
        except KeyError:  # pyghmi trips over the reply that it makes up for a timeout
            raise TimeoutError from None
        except PyghmiException:
            raise SourceError("the BMC no longer answers in this session") from None
        if reply.get("error") == "timeout":
            raise TimeoutError
        return reply

    def log_out(self) -> None:
        if self._session:
            self._session.logout()


def dispatch(wait_s: float = 0) -> bool:
    """Let pyghmi advance logins and drop the note that it keeps of each packet. False if it is busy."""
    if not _dispatching.acquire(blocking=False):
        return False
    try:
        PyghmiSession.wait_for_rsp(wait_s)
    except PyghmiException:  # of any session; its own thread finds it broken
        pass
    finally:
        _dispatching.release()
    return True


def _login_error(cause: str) -> SourceError:
    if cause == "timeout":
        return SourceError("no answer; check the address, the user, and that IPMI over LAN is enabled")
    if any(each in cause for each in _PASSING_FAILURES):
        return SourceError(f"the BMC cannot open a session now: {cause}")
    return LoginRefusedError(f"the BMC refused the login: {cause}")

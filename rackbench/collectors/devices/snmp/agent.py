"""Gets a source's agent to answer: which version it speaks, and whether it lets us in."""

from contextlib import suppress

from rackbench.collectors.devices.snmp.client import Client
from rackbench.collectors.devices.snmp.transport import Login, User
from rackbench.core.errors import InputError, LoginRefusedError, SourceError
from rackbench.core.settings.sources import Source

DEFAULT_PORT = 161
SYS_OBJECT_ID = "1.3.6.1.2.1.1.2.0"
_SHORTEST_PASSWORD = 8  # RFC 3414, 11.2


class Agent:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._login = _login(source)
        self._has_let_us_in = False

    async def connect(self) -> Client:
        source = self._source
        try:
            client = await (self._greet(source.snmp_version) if source.snmp_version else self._find_version())
        except TimeoutError:
            # An agent ignores a wrong community, so the causes cannot be told apart.
            community = "" if source.snmp_version == "3" else f" the community in {source.community_env},"
            raise SourceError(
                f"no answer; check the address,{community} and that the device allows "
                f"SNMP v{source.snmp_version or '2c or v1'} from this machine"
            ) from None
        except LoginRefusedError as error:
            raise LoginRefusedError(
                f"{error}; check {source.user_env}, {source.password_env}, {source.privacy_password_env}, "
                "auth_protocol and privacy_protocol"
            ) from None
        self._has_let_us_in = True
        return client

    async def _find_version(self) -> Client:
        """Never v3: the user and password that are set may be those of the BMCs."""
        with suppress(TimeoutError, SourceError):
            return await self._greet("2c")
        old = await self._greet("1")
        try:  # v1 has no 64-bit counters, so a device that was only starting up must not be left with it
            new = await self._greet("2c")
        except (TimeoutError, SourceError):
            return old
        old.close()
        return new

    async def _greet(self, version: str) -> Client:
        address = self._source.address
        client = await Client.connect(
            address.hostname or "", address.port or DEFAULT_PORT, self._login, self._source.timeout_s, version
        )
        try:
            await client.get([SYS_OBJECT_ID])
        except BaseException as error:
            is_ignored = isinstance(error, TimeoutError) and client.has_found_engine()
            client.close()
            if is_ignored and not self._has_let_us_in:
                raise LoginRefusedError("the SNMP v3 agent is there, but ignores what we encrypt") from None
            raise
        return client


def _login(source: Source) -> Login:
    if source.snmp_version != "3":
        if source.auth_protocol or source.privacy_protocol:
            raise InputError(f'{source.url}: auth_protocol and privacy_protocol need snmp_version = "3"')
        return source.secret(source.community_env)
    return User(
        source.secret(source.user_env),
        source.auth_protocol or "sha",
        _password(source, source.password_env),
        source.privacy_protocol or "aes",
        _password(source, source.privacy_password_env),
    )


def _password(source: Source, variable: str) -> bytes:
    if len(password := source.secret(variable).encode()) < _SHORTEST_PASSWORD:
        raise InputError(f"{source.url}: SNMP v3 needs {_SHORTEST_PASSWORD} or more characters in {variable}")
    return password

"""HTTP to one device: verified TLS, a kept-alive connection, bounded replies and no redirect elsewhere."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from rackbench.core.errors import InputError, SourceError

MAX_REPLY_BYTES = 32_000_000  # after decompression
_MAX_REDIRECTS = 3


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpDevice:
    """Requests go to this origin only, so credentials reach no other host. The caller sets the time limit."""

    def __init__(self, origin: URL, fingerprint: str | None = None) -> None:
        self._origin = origin.origin()
        self._trust = _trust(origin, fingerprint)
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, link: URL, headers: Mapping[str, str] | None = None, json: Any = None
    ) -> Reply:
        url = self._origin.join(link)
        for _ in range(_MAX_REDIRECTS + 1):
            if (url.scheme, url.host, url.port) != (
                self._origin.scheme,
                self._origin.host,
                self._origin.port,
            ):
                raise SourceError(f"points to {url.scheme}://{url.host}:{url.port}, which is not followed")
            reply = await self._exchange(method, url, headers, json)
            if reply.status not in (301, 302, 307, 308) or "Location" not in reply.headers:
                return reply
            url = url.join(URL(reply.headers["Location"]))
        raise SourceError("redirects in a circle")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _exchange(self, method: str, url: URL, headers: Mapping[str, str] | None, json: Any) -> Reply:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._trust, limit=1, keepalive_timeout=60),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
            )
        try:
            async with self._session.request(
                method, url, headers=headers, json=json, allow_redirects=False
            ) as response:
                return Reply(response.status, response.headers, await _bounded_body(response))
        except aiohttp.ServerFingerprintMismatch as error:
            raise SourceError(f"its certificate has another fingerprint: {error.got.hex()}") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise UntrustedCertificateError(f"untrusted certificate ({error.certificate_error})") from None
        except aiohttp.ClientConnectorError as error:
            raise SourceError(f"cannot connect ({error.os_error.strerror or error.os_error})") from None
        except aiohttp.ClientError as error:  # its text can quote our request, credentials included
            raise SourceError(f"the HTTP exchange failed ({type(error).__name__})") from None


class UntrustedCertificateError(SourceError):
    """No known authority signed the device's certificate, and no fingerprint was given."""


async def _bounded_body(response: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise SourceError(f"its reply is larger than the limit of {MAX_REPLY_BYTES // 10**6} MB")
        chunks.append(chunk)
    return b"".join(chunks)


def _trust(origin: URL, fingerprint: str | None) -> aiohttp.Fingerprint | bool:
    if fingerprint is None:
        return True
    digits = re.sub(r"^sha256|[:\s]", "", fingerprint.lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise InputError(f"{origin.host}: a fingerprint is the 64 hex digits of the certificate's SHA-256")
    return aiohttp.Fingerprint(bytes.fromhex(digits))

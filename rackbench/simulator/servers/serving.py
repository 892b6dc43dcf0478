"""What all servers share."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

LOOPBACK = "127.0.0.1"

Awake = Callable[[], bool]
"""Called for each request. Brings the physics up to now, and says whether the device is answering."""

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]


@asynccontextmanager
async def serve_http(handle: Handler, awake: Awake) -> AsyncIterator[int]:
    """Gives the port."""

    async def handle_if_awake(request: web.BaseRequest) -> web.Response:
        return await handle(request) if awake() else web.Response(status=500)

    runner = web.ServerRunner(web.Server(handle_if_awake, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()

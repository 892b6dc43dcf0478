"""A node's BMC: Redfish sessions and one chassis with Power and Thermal."""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from aiohttp import web

from rackbench.simulator.physics.plant import Plant

Resource = dict[str, Any]

_ROOT = "/redfish/v1"
_SESSIONS = f"{_ROOT}/SessionService/Sessions"
_CHASSIS = f"{_ROOT}/Chassis/1"
_HEALTHY = {"Status": {"State": "Enabled", "Health": "OK"}}
_FULL_FAN_RPM = 16_000


class BmcSensors:
    """The sensors of all nodes. A BMC is slow."""

    def __init__(self, plant: Plant) -> None:
        add, cooling, nodes = plant.sensors.add, plant.cooling, plant.design.nodes
        self.power = add(lambda: plant.power.node_w, lag_s=1.5, refresh_s=2, noise=15, step=1)
        self.inlet = add(lambda: np.full(nodes, cooling.inlet_c), lag_s=10, refresh_s=5, noise=0.1, step=1)
        self.exhaust = add(lambda: cooling.exhaust_c, lag_s=10, refresh_s=5, noise=0.1, step=1)
        self.fan = add(lambda: cooling.fan * _FULL_FAN_RPM, lag_s=1, refresh_s=5, noise=30, step=60)


class Bmc:
    def __init__(self, sensors: BmcSensors, node: int, user: str, password: str) -> None:
        self._sensors, self._node = sensors, node
        self._login = {"UserName": user, "Password": password}
        self._sessions: dict[str, str] = {}  # the token of each session's path
        self._resources: dict[str, Callable[[], Resource]] = {
            _ROOT: _service_root,
            f"{_ROOT}/SessionService": lambda: _resource(
                "SessionService", "v1_1_8", Sessions=_link(_SESSIONS)
            ),
            _SESSIONS: lambda: _collection("Session", list(self._sessions)),
            f"{_ROOT}/Chassis": lambda: _collection("Chassis", [_CHASSIS]),
            _CHASSIS: self._chassis,
            f"{_CHASSIS}/Power": self._power,
            f"{_CHASSIS}/Thermal": self._thermal,
        }

    async def handle(self, request: web.BaseRequest) -> web.Response:
        path = request.path.rstrip("/")
        if (request.method, path) == ("POST", _SESSIONS):
            return await self._log_in(request)
        if path != _ROOT and request.headers.get("X-Auth-Token") not in self._sessions.values():
            return _error(401, "NoValidSession")
        if request.method == "DELETE" and path in self._sessions:
            del self._sessions[path]
            return web.Response(status=204)
        if path not in self._resources:
            return _error(404, "ResourceMissingAtURI")
        if request.method != "GET":
            return _error(405, "OperationNotAllowed")
        return web.json_response(_link(path) | self._resources[path]())

    async def _log_in(self, request: web.BaseRequest) -> web.Response:
        try:
            if await request.json() != self._login:
                return _error(401, "NoValidSession")
        except ValueError:
            return _error(400, "MalformedJSON")
        name, token = secrets.token_hex(4), secrets.token_hex(16)
        path = f"{_SESSIONS}/{name}"
        self._sessions[path] = token
        session = _link(path) | _resource("Session", "v1_3_0", Id=name)
        return web.json_response(session, status=201, headers={"X-Auth-Token": token, "Location": path})

    def _chassis(self) -> Resource:
        return _HEALTHY | _resource(
            "Chassis",
            "v1_14_0",
            Id="1",
            ChassisType="RackMount",
            Manufacturer="rackbench",
            Model="Simulated GPU server",
            SerialNumber=f"SIMULATED-{self._node + 1}",
            Power=_link(f"{_CHASSIS}/Power"),
            Thermal=_link(f"{_CHASSIS}/Thermal"),
        )

    def _power(self) -> Resource:
        total = {
            "Name": "System Power Control",
            "PowerConsumedWatts": self._sensors.power.reading[self._node],
        }
        return _resource("Power", "v1_6_0", PowerControl=_members("Power#/PowerControl", [total]))

    def _thermal(self) -> Resource:
        sensors, node = self._sensors, self._node
        temperatures = [
            {"Name": f"{name} Temp", "PhysicalContext": context, "ReadingCelsius": sensor.reading[node]}
            for name, context, sensor in [
                ("Inlet", "Intake", sensors.inlet),
                ("Exhaust", "Exhaust", sensors.exhaust),
            ]
        ]
        fan = {"Name": "Fan 1", "Reading": int(sensors.fan.reading[node]), "ReadingUnits": "RPM"}
        return _resource(
            "Thermal",
            "v1_6_0",
            Temperatures=_members("Thermal#/Temperatures", temperatures),
            Fans=_members("Thermal#/Fans", [fan]),
        )


def _service_root() -> Resource:
    return _resource(
        "ServiceRoot",
        "v1_9_0",
        RedfishVersion="1.11.0",
        Vendor="rackbench",
        Chassis=_link(f"{_ROOT}/Chassis"),
        SessionService=_link(f"{_ROOT}/SessionService"),
        Links={"Sessions": _link(_SESSIONS)},
    )


def _link(path: str) -> Resource:
    return {"@odata.id": path}


def _resource(kind: str, version: str, **properties: Any) -> Resource:
    return {"@odata.type": f"#{kind}.{version}.{kind}", "Id": kind, "Name": kind, **properties}


def _collection(kind: str, paths: list[str]) -> Resource:
    return {
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"{kind} Collection",
        "Members": [_link(path) for path in paths],
        "Members@odata.count": len(paths),
    }


def _members(array: str, members: list[Resource]) -> list[Resource]:
    return [
        _link(f"{_CHASSIS}/{array}/{number}") | {"MemberId": str(number)} | member | _HEALTHY
        for number, member in enumerate(members)
    ]


def _error(status: int, name: str) -> web.Response:
    return web.json_response({"error": {"code": f"Base.1.13.{name}", "message": name}}, status=status)

"""GPU power caps by NVML, through a script that needs only the node's Python."""

from rackbench.benchmark.controls.control import Cap, cap_from, gpu_rows, output_of
from rackbench.core.shell import Shell

# With no arguments it lists the caps; with a UUID and milliwatts it sets one.
_SCRIPT = """
import sys
from ctypes import CDLL, byref, c_char_p, c_uint, c_void_p, create_string_buffer
try:
    nvml = CDLL("libnvidia-ml.so.1")
except OSError as error:
    sys.exit(str(error))
nvml.nvmlErrorString.restype = c_char_p
def call(name, *arguments):
    status = getattr(nvml, "nvml" + name)(*arguments)
    if status:
        sys.exit("nvml%s: %s" % (name, nvml.nvmlErrorString(status).decode()))
call("Init_v2")
gpu, count, uuid = c_void_p(), c_uint(), create_string_buffer(96)
if sys.argv[1:]:
    call("DeviceGetHandleByUUID", sys.argv[1].encode(), byref(gpu))
    call("DeviceSetPowerManagementLimit", gpu, c_uint(int(sys.argv[2])))
    sys.exit()
call("DeviceGetCount_v2", byref(count))
for number in range(count.value):
    limits = [c_uint() for _ in range(4)]
    call("DeviceGetHandleByIndex_v2", number, byref(gpu))
    call("DeviceGetUUID", gpu, uuid, len(uuid))
    call("DeviceGetPowerManagementLimit", gpu, byref(limits[0]))
    call("DeviceGetEnforcedPowerLimit", gpu, byref(limits[1]))
    call("DeviceGetPowerManagementLimitConstraints", gpu, byref(limits[2]), byref(limits[3]))
    print(uuid.value.decode(), number, *[each.value / 1000 for each in limits], sep=",")
"""
_COMMAND = ("python3", "-I", "-c", _SCRIPT)


class NvmlCaps:
    def __init__(self, shell: Shell, sudo: bool) -> None:
        self._shell, self._sudo = shell, sudo

    async def read(self) -> list[Cap]:
        return [cap_from(row) for row in gpu_rows(await output_of(self._shell, _COMMAND))]

    async def apply(self, key: str, value_w: float) -> None:
        await output_of(self._shell, [*_COMMAND, key, str(round(value_w * 1000))], sudo=self._sudo)

"""A device served by bacpypes 0.19. It has a process of its own, since that library keeps global state."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support import ROOT, free_port, running

INSTANCE = 1234
ANALOG_INPUTS = {
    1: ("Supply", 86.0, "degreesFahrenheit", [0, 0, 0, 0]),
    2: ("Return", 41.5, "degreesCelsius", [1, 0, 0, 0]),
    3: ("Flow", 20.0, "usGallonsPerMinute", [0, 0, 0, 0]),
    4: ("Broken", -40.0, "degreesCelsius", [0, 1, 0, 0]),
    5: ("Forced", 20.0, "degreesCelsius", [0, 0, 0, 1]),
    6: ("Rise", 18.0, "deltaDegreesFahrenheit", [0, 0, 0, 0]),
    7: ("Bare", 3.0, "noUnits", [0, 0, 0, 0]),
    **{100 + at: (f"Circuit {at}", float(at), "kilowatts", [0, 0, 0, 0]) for at in range(40)},
}


@contextmanager
def bacnet_device(folder, largest_batch=1000):
    """It aborts a larger batch, and with 0 it knows no batches. `batches()` gives the sizes asked for."""
    port = free_port(socket.SOCK_DGRAM)
    log = folder / f"bacnet-{port}.log"
    log.touch()
    command = [sys.executable, "-m", "tests.servers.bacnet", port, largest_batch, log]
    with running(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield SimpleNamespace(
            url=f"bacnet://127.0.0.1:{port}", batches=lambda: list(map(int, log.read_text().split()))
        )


def serve(port, largest_batch, log):
    from bacpypes import core
    from bacpypes.app import BIPSimpleApplication
    from bacpypes.errors import SegmentationNotSupported
    from bacpypes.local.device import LocalDeviceObject
    from bacpypes.object import AnalogInputObject, BinaryInputObject
    from bacpypes.service.object import ReadWritePropertyMultipleServices

    class Batching(BIPSimpleApplication, ReadWritePropertyMultipleServices):
        def do_ReadPropertyMultipleRequest(self, apdu):
            size = sum(len(each.listOfPropertyReferences) for each in apdu.listOfReadAccessSpecs)
            print(size, file=log, flush=True)
            if size > largest_batch:
                raise SegmentationNotSupported
            ReadWritePropertyMultipleServices.do_ReadPropertyMultipleRequest(self, apdu)

    device = LocalDeviceObject(
        objectName="CDU 1", objectIdentifier=("device", INSTANCE), vendorIdentifier=15, modelName="Test"
    )
    application = (Batching if largest_batch else BIPSimpleApplication)(device, f"127.0.0.1:{port}")
    for number, (name, value, units, flags) in ANALOG_INPUTS.items():
        properties = {"objectName": name, "presentValue": value, "units": units, "statusFlags": flags}
        application.add_object(AnalogInputObject(objectIdentifier=("analogInput", number), **properties))
    leak = {"objectName": "Leak", "presentValue": "active", "statusFlags": [1, 0, 0, 0]}
    application.add_object(BinaryInputObject(objectIdentifier=("binaryInput", 1), **leak))
    print("ready", flush=True)
    core.run()


if __name__ == "__main__":
    with open(sys.argv[3], "a") as file:  # noqa: PTH123
        serve(int(sys.argv[1]), int(sys.argv[2]), file)

"""Which series of node_exporter are read, and what they mean."""

import math
import re
from typing import NamedTuple


class Field(NamedTuple):
    metric: str
    scale: float = 1.0
    no_readings: tuple[float, ...] = ()

    def reading(self, value: float) -> float:
        return math.nan if value < 0 or value in self.no_readings else value * self.scale


# InfiniBand counters stay at their maximum, where they would pass for a quiet, healthy link.
_FULL_8, _FULL_16, _FULL_32_OF_WORDS = (2**8 - 1,), (2**16 - 1,), (4 * (2**32 - 1),)

INFINIBAND_RATE = "node_infiniband_rate_bytes_per_second"
ACPI_POWER = "node_hwmon_power_average_watt"

FIELDS = {
    "node_memory_MemAvailable_bytes": Field("memory_available_bytes"),
    "node_netstat_Tcp_RetransSegs": Field("tcp_retransmits_total"),
    ACPI_POWER: Field("power_w", no_readings=(0, 4294967.295)),  # ACPI's "unknown" is 2**32 - 1 mW
    "node_disk_read_bytes_total": Field("disk_read_bytes_total"),
    "node_disk_written_bytes_total": Field("disk_written_bytes_total"),
    "node_disk_io_time_seconds_total": Field("disk_busy_s_total"),
    "node_network_receive_bytes_total": Field("received_bytes_total"),
    "node_network_transmit_bytes_total": Field("sent_bytes_total"),
    "node_network_receive_errs_total": Field("receive_errors_total"),
    "node_network_transmit_drop_total": Field("discards_total"),
    "node_network_carrier_down_changes_total": Field("link_downs_total"),
    "node_network_speed_bytes": Field("link_speed_bps", 8, (0,)),
    # The exporter has already turned the port's 4-byte words into bytes.
    "node_infiniband_port_data_received_bytes_total": Field("received_bytes_total", 1, _FULL_32_OF_WORDS),
    "node_infiniband_port_data_transmitted_bytes_total": Field("sent_bytes_total", 1, _FULL_32_OF_WORDS),
    "node_infiniband_port_errors_received_total": Field("receive_errors_total", 1, _FULL_16),
    "node_infiniband_port_discards_transmitted_total": Field("discards_total", 1, _FULL_16),
    "node_infiniband_link_downed_total": Field("link_downs_total", 1, _FULL_8),
    INFINIBAND_RATE: Field("link_speed_bps", 8, (0,)),
}

# For each series that only carries labels: the label, and the fact that it gives.
FACT_LABELS = {
    "node_exporter_build_info": {"version": "node_exporter_version"},
    "node_uname_info": {"nodename": "hostname", "release": "kernel_version"},
    "node_os_info": {"pretty_name": "operating_system"},
    "node_dmi_info": {"system_vendor": "vendor", "product_name": "model", "bios_version": "bios_version"},
    "node_infiniband_info": {"firmware_version": "firmware_version", "hca_type": "model"},
}

# These repeat the traffic of the real disks and ports below them, or come and go with containers.
VIRTUAL_DISK = re.compile(r"(dm-|md|loop|z?ram|sr|fd)\d.*|([shv]|xv)d[a-z]+\d+|(nvme\d+n|mmcblk)\d+p\d+")
VIRTUAL_PORT = re.compile(
    r"lo|.*\.\d+|(veth|docker|br|virbr|vnet|bond|team|vlan|vxlan|cali|cni|cilium|lxc|flannel|kube|nodelocal"
    r"|tun|tap|ovs|ovn|genev|dummy|ifb|sit|ip6|gre|erspan|wg).*"
)

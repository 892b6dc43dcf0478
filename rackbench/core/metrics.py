"""The catalog of metric names. A value is converted to its name's unit once, on the way in."""

from typing import NamedTuple


class Metric(NamedTuple):
    unit: str
    meaning: str


CATALOG: dict[str, Metric] = {
    # Electrical
    "power_w": Metric("W", "Measured active power; the AC side where a device has both"),
    "estimated_power_w": Metric("W", "Power that was calculated or declared, not measured"),
    "output_power_w": Metric("W", "Power that a supply or shelf delivers"),
    "peak_power_w": Metric("W", "Highest power that the device remembers"),
    "apparent_power_va": Metric("VA", "Apparent power"),
    "energy_wh_total": Metric("Wh", "Energy counter"),
    "current_a": Metric("A", "RMS current"),
    "voltage_v": Metric("V", "RMS voltage"),
    # Cooling
    "supply_temp_c": Metric("°C", "Coolant going to the equipment"),
    "return_temp_c": Metric("°C", "Coolant coming back from the equipment"),
    "flow_lpm": Metric("L/min", "Coolant flow"),
    "pressure_kpa": Metric("kPa", "Coolant pressure"),
    "delta_pressure_kpa": Metric("kPa", "Pressure difference across a loop or door"),
    "heat_removed_w": Metric("W", "Cooling output as the cooler reports it"),
    "pump_speed_pct": Metric("%", "Pump speed"),
    "valve_open_pct": Metric("%", "Valve position"),
    "leak_detected": Metric("", "1 while a detector reports a leak, else 0"),
    "inlet_temp_c": Metric("°C", "Air entering the IT equipment"),
    "exhaust_temp_c": Metric("°C", "Air leaving the IT equipment"),
    "supply_air_temp_c": Metric("°C", "Air leaving a cooler"),
    "return_air_temp_c": Metric("°C", "Air entering a cooler"),
    "humidity_pct": Metric("%", "Relative humidity"),
    "fan_rpm": Metric("rpm", "Fan speed"),
    "fan_speed_pct": Metric("%", "Fan speed as a share of its maximum"),
    # GPUs and hosts
    "temp_c": Metric("°C", "Temperature of a GPU's core or of another part"),
    "memory_temp_c": Metric("°C", "Temperature of a GPU's memory"),
    "temp_margin_k": Metric("K", "Degrees left before a GPU's highest operating temperature"),
    "slowdown_temp_c": Metric("°C", "Temperature at which a GPU's hardware slows it down"),
    "sm_clock_mhz": Metric("MHz", "GPU core clock"),
    "memory_clock_mhz": Metric("MHz", "GPU memory clock"),
    "power_limit_w": Metric("W", "Power limit in force"),
    "utilization_pct": Metric("%", "Share of time that a GPU or CPU was busy"),
    "clock_event_reasons": Metric("", "NVML's bitmask of reasons for a lowered clock"),
    "power_throttle_s_total": Metric("s", "Time that a GPU was held back by its power limit"),
    "thermal_throttle_s_total": Metric("s", "Time that a GPU was held back by heat"),
    # Network
    "pfc_pause_total": Metric("frames", "Priority flow control frames received"),
    "tcp_retransmits_total": Metric("segments", "TCP segments sent again"),
    # The job
    "throughput": Metric("work/s", "Work per second since the previous sample"),
    "step_time_s": Metric("s", "Duration of one step"),
    "load": Metric("", "Target share of full rack power; marks the start of a stage"),
}


def is_counter(metric: str) -> bool:
    return metric.endswith("_total")

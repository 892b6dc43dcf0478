"""SNMP devices, read by the profiles in rackbench/collectors/profiles/snmp."""

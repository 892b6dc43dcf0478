"""Simulated devices, served on loopback by nginx and snmpd so that serving them costs little."""

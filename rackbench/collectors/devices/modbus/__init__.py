"""Modbus TCP devices, read by a register map."""

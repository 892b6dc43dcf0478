"""BACnet/IP devices, read by a point map."""

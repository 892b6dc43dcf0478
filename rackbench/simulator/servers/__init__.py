"""The rack's devices, each speaking its real protocol on loopback."""

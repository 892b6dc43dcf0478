"""BMCs over IPMI and DCMI."""

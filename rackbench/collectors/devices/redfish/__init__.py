"""Power and temperatures from a Redfish service, found by following its links."""

"""A recording in, findings out. No connection and no clock."""

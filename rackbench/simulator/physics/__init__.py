"""What the rack does: power, heat and work. It needs no server and no clock."""

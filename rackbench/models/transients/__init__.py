"""How the rack answers a step of load, and how the job recovers from a fault."""

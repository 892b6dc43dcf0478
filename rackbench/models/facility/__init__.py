"""What the rack drew and what its supply can carry."""

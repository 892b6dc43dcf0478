"""How many nodes a rack and how many racks a hall can carry."""

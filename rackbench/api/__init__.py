"""One public function for each command; the only place where the parts meet."""

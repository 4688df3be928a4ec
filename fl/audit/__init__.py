"""`fl audit`: a search for the attacks that do most harm to a defense."""

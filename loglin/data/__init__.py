"""Tables of matches: reading, converting and repairing them."""

"""What a paired fit says of its items: overall strength, its level, scales and errors."""

"""What a fitted model says of a competition."""

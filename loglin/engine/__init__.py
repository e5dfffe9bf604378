"""Arrays in, arrays out: Fisher scoring with elimination, aliasing and infinite estimates."""

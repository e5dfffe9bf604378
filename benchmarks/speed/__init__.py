"""loglin beside its peers, from a data frame with string names to converged estimates."""

"""Paired comparisons as log-linear models: outcome tables, cells, terms and priors."""

"""Matches as a model reads them: responses, line-ups, paired terms, priors and cells."""

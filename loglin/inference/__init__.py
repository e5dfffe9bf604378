"""What can be said of a fit: variances, contrasts, tests and diagnostics."""

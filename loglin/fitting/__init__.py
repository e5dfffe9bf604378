"""From a compiled formula to its best solution: options, constraints, starts and variances."""

"""A formula and data in, a predictor with a sparse Jacobian out."""

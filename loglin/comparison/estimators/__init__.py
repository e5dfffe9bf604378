"""Ways to rate other than by maximum likelihood. Each acts on the compiled design."""

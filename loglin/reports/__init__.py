"""Tables and summaries as text, HTML and LaTeX."""

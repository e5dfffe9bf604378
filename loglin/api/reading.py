"""Reading files, and converting what other tools hold."""

from loglin.files.converters import from_win_matrix, from_winners, split_score
from loglin.files.reader import read_matches

__all__ = ["from_win_matrix", "from_winners", "read_matches", "split_score"]

"""Files as people save them, and what other tools hold, as frames that the catalogue fits."""

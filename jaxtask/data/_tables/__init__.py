"""From a file's bytes to cells, columns and their roles, in that order."""

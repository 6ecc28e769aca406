"""Conditional entropy between tasks, and the counting behind it (Tran et al. 2019)."""

"""Task Attribute Distance and its rivals (Hu et al. 2023)."""

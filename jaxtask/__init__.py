"""Task hardness, transferability and few-shot difficulty, before you train."""

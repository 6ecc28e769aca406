"""The networks, and their descriptions as plain values."""

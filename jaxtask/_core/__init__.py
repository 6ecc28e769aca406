"""What every package shares, and the version."""

VERSION = "0.4.0"

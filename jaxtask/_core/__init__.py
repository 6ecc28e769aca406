"""What every package shares: errors, notes, wording, files, digests, the cache, progress and defaults."""

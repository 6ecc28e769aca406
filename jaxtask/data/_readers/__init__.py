"""A file for each layout. Each returns a `Dataset` without opening an image."""

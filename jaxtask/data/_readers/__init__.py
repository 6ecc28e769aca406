"""One reader for each layout of data. Each returns a `Dataset` without opening an image."""

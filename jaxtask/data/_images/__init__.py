"""Where images come from, their decoding, and its cache."""

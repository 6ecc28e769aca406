"""The head: the classifier that is fitted to frozen features, and chosen by cross-validation."""

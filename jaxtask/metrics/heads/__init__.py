"""Classifiers on frozen features: the head, the probe, linear SVMs and nearest neighbours."""

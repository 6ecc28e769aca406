"""Scores for choosing a pretrained model."""

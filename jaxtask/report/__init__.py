"""Turns a study's tables into terminal text, CSV, JSON, figures and one HTML page."""

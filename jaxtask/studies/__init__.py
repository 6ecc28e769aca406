"""A module for each question. A study returns tables and notes; it neither prints nor plots."""

"""The one path on a frozen model: from data to a pilot, from a pilot to a classifier, and on to answers."""

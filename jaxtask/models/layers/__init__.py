"""The layers of the convolutional networks, and their fast forms."""

"""CSformer: a CNN stem and a window transformer stem side by side."""

"""Nearest-neighbour graphs, and label propagation over them. All three methods share these."""

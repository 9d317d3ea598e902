"""Checks of a collbench binary on real GPUs."""

"""Batches of zero-sum matrix games."""

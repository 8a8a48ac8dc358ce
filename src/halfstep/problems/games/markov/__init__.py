"""Discounted Markov games."""

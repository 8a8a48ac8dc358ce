"""Logit equilibria: games with a temperature."""

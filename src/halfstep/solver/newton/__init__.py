"""Newton's method and its linear models, which the polishing strategies use."""

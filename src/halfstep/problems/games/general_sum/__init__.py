"""General-sum games in strategic form."""

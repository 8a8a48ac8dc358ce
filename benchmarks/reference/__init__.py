"""Reference solutions and forward errors. Nothing here imports halfstep."""

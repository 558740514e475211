"""Tasks besides language modelling, each with the data that it reads."""

"""What is done to the vectors of lines and words after a model has given them."""

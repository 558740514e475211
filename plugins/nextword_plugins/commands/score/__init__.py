"""`nextword score`: the surprisal of each word, as a table and a figure."""

"""`nextword study`: a fair comparison from one file.

`design` reads the file, `plan` builds and checks each arm, `steps` works out which commands are still needed,
`workers` runs them, and `report` writes the tables and figures.
"""

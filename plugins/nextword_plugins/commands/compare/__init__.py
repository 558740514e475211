"""`nextword compare`: several runs side by side, as tables and as one HTML page."""

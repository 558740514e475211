"""From config files and options to objects."""

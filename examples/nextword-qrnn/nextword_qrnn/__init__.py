"""An example plugin package for nextword."""

"""Several runs side by side: as tables, as one HTML page, and as a wandb dashboard."""

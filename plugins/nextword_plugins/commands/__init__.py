"""Commands beyond the core's, each an entry point in the group `nextword.commands`."""

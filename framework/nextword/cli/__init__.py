"""The `nextword` command: one module for each subcommand or family of them."""

"""Generated tasks that tell architectures apart."""

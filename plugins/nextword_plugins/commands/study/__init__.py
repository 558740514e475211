"""A fair comparison from one file: its design, its plan, its steps, who runs them, and its report."""

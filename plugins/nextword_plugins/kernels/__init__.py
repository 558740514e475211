"""Fast paths. Each has a plain reference beside its caller, and a test that the two agree, gradients too."""

"""Methods that improve a trained model at test time."""

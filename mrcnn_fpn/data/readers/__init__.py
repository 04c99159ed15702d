"""One small reader for each annotation format. `discovery` decides which of them applies."""

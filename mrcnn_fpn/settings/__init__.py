"""What stands behind `Config`: checking settings, and choosing them from a dataset."""

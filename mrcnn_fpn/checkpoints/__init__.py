"""The model file format, importers and downloads."""

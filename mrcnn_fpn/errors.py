"""Errors that a user can fix. The command line prints them as one line, with no traceback."""


class UserError(Exception):
    """Base class. The message names the file, setting or value at fault."""


class ConfigError(UserError, ValueError):
    """A setting or argument is unknown, out of range, or contradicts another."""


class DataError(UserError, ValueError):
    """An image, annotation or dataset cannot be used."""


class WeightsError(UserError, ValueError):
    """Weights are missing, unreadable, or do not fit the model."""


class TrainingError(UserError, RuntimeError):
    """A training run cannot start or go on."""


class ExportError(UserError, RuntimeError):
    """An export does not give the model's results."""


class MissingPackageError(UserError, ImportError):
    """A package has to be installed or upgraded."""

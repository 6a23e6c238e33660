"""What Splatwise raises and warns with."""


class InputError(ValueError):
    """A file, folder or setting that cannot be used. The message names it and the cause."""


class FallbackWarning(UserWarning):
    """The back end that was wanted cannot do a job, and a slower one has taken it over."""

"""Query errors, which the application converts to HTTP responses."""


class NotFoundError(Exception):
    """The requested skill, name, report or log does not exist on this node."""


class NotReadyError(Exception):
    """The requested log has no verified checkpoint yet."""

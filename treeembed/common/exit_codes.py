"""The exit codes of the command line."""

EXIT_SUCCESS = 0
# A check failed, or a source is stale.
EXIT_CHECK_FAILED = 1
EXIT_ERROR = 2

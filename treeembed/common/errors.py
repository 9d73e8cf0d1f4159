"""The exceptions that a caller can handle."""


class TreeembedError(Exception):
    """The arguments, the input or the store are invalid. The message states the remedy."""


class UnreadableFileError(TreeembedError):
    """A file cannot be parsed. In a corpus, the failure is recorded and processing continues."""


class ParserAbortedError(UnreadableFileError):
    """The parser timed out or ran out of memory. A retry may succeed."""


class NoTreesError(UnreadableFileError):
    """A file in a general-purpose format, such as JSONL, contains no trees."""


class UnreachableSourceError(TreeembedError):
    """A source cannot be listed or fetched. A store retains the source's existing trees."""


class PathNotSharedError(TreeembedError):
    """A Ray worker cannot access a path that the driver can."""


class CorruptStoreError(TreeembedError):
    """A file in a store's manifest is missing or does not match its checksum.

    Attributes:
        location: The path or URL of the store.
        problem: The name of the file, and whether it is missing or corrupt.
    """

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)
        self.location = location
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.location}: {self.problem}; index its sources again to repair it"


class StoreLockedError(TreeembedError):
    """Another run holds the store's writer lock. This run has not modified the store."""

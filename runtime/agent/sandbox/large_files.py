"""The size past which a checkpoint does not hold a file, so that the sandbox keeps it read-only."""

MAX_FILE_BYTES = 20 * 2**20


def is_very_large(size: int) -> bool:
    return size > MAX_FILE_BYTES

"""Describe the file system errors that a user can fix."""

import errno

REMEDIES = {
    errno.ENOSPC: "Free some disk space, or write to another disk. Then run the command again.",
    errno.EDQUOT: "Free some disk space or raise the quota. Then run the command again.",
    errno.EROFS: "Specify a path on a writable file system.",
    errno.EACCES: "Change the permissions of the file or its directory, or specify another path.",
}


def describe_os_error(error: OSError) -> str:
    """Return the file, the cause and the remedy, or the error's own text if there is no remedy."""
    if not (remedy := REMEDIES.get(error.errno or 0)):
        return str(error)
    return f"{error.filename2 or error.filename or 'Cannot write'}: {error.strerror}. {remedy}"

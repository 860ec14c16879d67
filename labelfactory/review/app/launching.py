"""Setting FiftyOne up: its settings and its database. It keeps both for the life of the process."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.extras import require_extra
from labelfactory.review.app.mongod import local_server, require_mongod

_SETTINGS = {
    "FIFTYONE_DO_NOT_TRACK": "true",
    "FIFTYONE_SERVER": "1",
    "FIFTYONE_PLUGINS_DIR": str(Path(__file__).parent / "plugin"),
    "FIFTYONE_PLUGINS_CACHE_ENABLED": "true",
    "FIFTYONE_SHOW_PROGRESS_BARS": "false",
    "FIFTYONE_LOGGING_LEVEL": "ERROR",
    "FIFTYONE_EXECUTION_STORE_NOTIFICATION_SERVICE_DISABLED": "true",
    "FIFTYONE_APP_DEFAULT_QUERY_PERFORMANCE": "false",
}


def users_server() -> str | None:
    """The URI of the user's own MongoDB, from FIFTYONE_DATABASE_URI or FiftyOne's config file."""
    require_extra("review")
    os.environ.update(_SETTINGS)
    import fiftyone

    return fiftyone.config.database_uri or None


def require_database() -> None:
    from_user = users_server()
    if from_user is None:
        require_mongod()
        return
    import pymongo

    try:
        with pymongo.MongoClient[dict[str, object]](from_user, serverSelectionTimeoutMS=5000) as client:
            client.list_database_names()
    except (pymongo.errors.PyMongoError, ValueError) as error:
        # The error's own text could hold the password.
        raise InputError(
            f"The MongoDB server in FIFTYONE_DATABASE_URI cannot be used ({type(error).__name__}). "
            "Start it, or let labelfactory run its own, with:\n  unset FIFTYONE_DATABASE_URI"
        ) from None


@contextmanager
def connected(folder: Path) -> Iterator[None]:
    """Connect FiftyOne to the user's server, or else to one of our own that keeps its files in `folder`."""
    from_user = users_server()
    import fiftyone
    from fiftyone.core.odm import database

    with nullcontext(from_user) if from_user else local_server(folder) as uri:
        fiftyone.config.database_uri = uri
        try:
            yield
        except Exception as error:
            if from_user and not isinstance(error, InputError):
                require_database()  # It has the message for a server that has gone.
            raise
        finally:
            fiftyone.config.database_uri = from_user
            if not from_user:
                # FiftyOne tidies its database at exit, and would wait for a server that has gone.
                atexit.unregister(database._delete_non_persistent_datasets_if_allowed)
                database._disconnect()

"""The readiness check of the dependencies that the API and the workers share."""

import logging
from collections.abc import Callable

from sarsynth.core.errors import is_disk_full
from sarsynth.core.storage import Store
from sarsynth.core.storage.reserve import check_free_space
from sarsynth.workers.broker import QUEUES, Broker

logger = logging.getLogger(__name__)


def find_unavailable_dependency(store: Store, broker: Broker) -> str | None:
    """Describe the first dependency that is unreachable or has a full disk; None if all are ready.

    The underlying error is only logged, because the description is sent to unauthenticated clients.
    """
    checks: dict[str, Callable[[], object]] = {
        "home directory": lambda: check_free_space(store.settings.home),
        "SQLite file": store.database.check_free_space,
        "database": store.database.ping,
        "broker": lambda: broker.get_queue_length(QUEUES[0]),
        "storage": store.files.ping,
    }
    for dependency, check in checks.items():
        try:
            check()
        except Exception as error:
            if is_disk_full(error):
                message = f"the disk of the {dependency} is full; delete datasets, models or jobs"
            else:
                message = f"the {dependency} does not answer"
            logger.warning("%s: %s", message, error)
            return message
    return None

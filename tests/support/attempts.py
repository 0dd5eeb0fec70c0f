"""Drives jobs through their states in a `Store`, with no worker."""

from sqlalchemy import update

from sarsynth.core.storage.attempts import Attempt
from sarsynth.core.storage.tables import JobRow

# Storage does not interpret a job's kind or spec.
KIND_AND_SPEC = ("filtering", {"dataset_id": "d"})


def create_job(store):
    """Queue a job with no inputs, and return its id."""
    return store.jobs.create(*KIND_AND_SPEC, "long", []).id


def begin_attempt(store, job_id):
    attempt = Attempt.claim(store, job_id)
    attempt.begin()
    return attempt


def expire_leases(store):
    """Expire every lease, and requeue the jobs as the sweeper does."""
    with store.database.write() as session:
        has_lease = JobRow.lease_expires_at > 0
        session.execute(update(JobRow).where(has_lease).values(lease_expires_at=1))
    store.maintenance.requeue_expired_leases()

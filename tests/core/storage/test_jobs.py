"""Resuming a job by submitting it again, on each database."""


def test_create_resumes_an_active_job_in_preference_to_a_newer_canceled_one(store):
    def create_job(resume):
        return store.jobs.create("augmentation", {"resume": resume}, "long", [], "output").id

    older_id = create_job(resume=False)
    newer_id = create_job(resume=False)
    store.jobs.cancel(newer_id)
    assert create_job(resume=True) == older_id
    store.jobs.cancel(older_id)
    assert create_job(resume=True) == newer_id
    assert store.jobs.get(newer_id).status == "queued"

"""Faults that are known and not yet mended. A finding that one of them explains fails no run."""

_STEPS = "a step stands once, or is undone or named"
_TWICE = ("ends once", "no call is paid twice", "a key keeps its order", _STEPS)
# By name: whether it explains a finding of a run. `document` is the finding's, or None.
KNOWN = {}


def known(explains):
    KNOWN[explains.__name__.replace("_", " ")] = explains


def cause_of(finding, run):
    document = run.code.documents.get(finding.document)
    return next((name for name, holds in KNOWN.items() if holds(finding, document, run)), None)


@known
def expired_offsets_run_everything_again(finding, document, run):
    return "a week with no workers" in run.happened and finding.rule in _TWICE


@known
def added_partitions_lose_reviewed_documents(finding, document, run):
    is_reviewed = document and document.pipeline.review and "partitions are added" in run.happened
    return is_reviewed and finding.rule in ("none is lost", "all work ends", "ends once", _STEPS)


@known
def a_new_split_size_mixes_parts(finding, document, run):
    is_split = document and len(document.rows) > 2 and "a deploy with a new split" in run.happened
    return is_split and finding.rule in ("the right record", "no sound document is blamed")


@known
def a_paused_worker_keeps_the_work_of_a_deleted_topic(finding, document, run):
    return {"a pause", "an input is made anew"} <= set(run.happened) and finding.rule in _TWICE


@known
def a_job_that_is_parked_twice_runs_twice(finding, document, run):
    lost = (each.message for each in run.world.cluster.history if not each.is_acknowledged)
    copies = {each.id for each in lost if each.topic.endswith(".parked")}
    return finding.document in copies and finding.rule in _TWICE


@known
def a_crash_names_only_the_first_step_of_its_hop(finding, document, run):
    is_one_hop = document and (document.pipeline.source == "ordered" or document.pipeline.review)
    return finding.rule == _STEPS and is_one_hop and document.trouble == "kills its worker"


@known
def finished_jobs_stay_parked(finding, document, run):
    return finding.rule == "nothing grows" and finding.detail.endswith(".parked")


@known
def finished_jobs_stay_in_the_store(finding, document, run):
    return finding.rule == "nothing grows" and finding.detail.endswith("in the store")

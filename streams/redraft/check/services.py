"""Redis, the schema registry, the document store, the archive and the file readers."""

import io
import zipfile
from collections.abc import Sequence

from redraft import host
from redraft.archive.opening import NEEDED, archive_for
from redraft.budget.bucket import BucketDown
from redraft.check.finding import Finding
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.engine.file_text import FileReader
from redraft.model.lease import Lease
from redraft.readers import kinds
from redraft.registry import framing
from redraft.settings import Settings
from redraft.store import WORK, StoreRefused, store_for

# It writes, since a replica or a full server would still answer a read.
_WRITE = "return redis.call('SET', KEYS[1], '1', 'PX', 1000)"
_SAMPLE = "Invoice 4071"


async def redis_findings(
    plans: Sequence[Plan], settings: Settings, group: str, *, has_broker: bool
) -> list[Finding]:
    if not settings.redis_url:
        has_account = any(each.allowance for plan in plans for each in plan.reviews)
        if not (needing := [*settings.caps, *["allowance="] * has_account]):
            return []
        said = f"a worker with {needing[0]} needs it: set REDRAFT_REDIS_URL"
        return [Finding("Redis", "failed" if has_broker else "warning", said)]
    from redraft.budget.script import Script  # Redis is slow to import.

    script = Script(settings.redis_url.get_secret_value(), _WRITE)
    try:
        await script.run([f"redraft:{{{group}}}:check"])
    except BucketDown as error:
        said = f"{str(error).rstrip('.')}. Check its address and password, and that it is a primary"
        return [Finding("Redis", "failed", said)]
    finally:
        await script.close()
    return [Finding("Redis", "ok", "it answers, and runs a script that writes")]


async def registry_findings(plans: Sequence[Plan], settings: Settings) -> list[Finding]:
    name, framed = "schema registry", {each.name: each.framed for each in plans if each.framed}
    async with framing.opened(settings) as registry:
        if not registry:
            said = "has publish_as: set REDRAFT_SCHEMA_REGISTRY_URL"
            return [Finding(name, "failed", f"{agent} {said}") for agent in framed]
        await registry.check()
        findings = [Finding(name, "ok", "it answers, and takes the login")]
        for agent, published in framed.items():
            topic = f"{agent}.validated"
            if await registry.would_take(topic, published):
                said = "it is known, or compatible: a new one needs a login that may add it"
                findings.append(Finding(f"schema of {topic}", "ok", said))
            else:
                said = "the registry finds it incompatible: give each new field a default, "
                said += "and keep the others' types"
                findings.append(Finding(f"schema of {topic}", "failed", said))
        return findings


async def store_findings(settings: Settings) -> list[Finding]:
    if not (store := store_for(settings)):
        return []
    folder, name = f"{WORK}/check-{host.token(8)}", "document store"
    step = "written: allow s3:PutObject"
    try:
        await store.put(f"{folder}/sample", b"1")
        step = "read: allow s3:GetObject"
        await store.get(f"{folder}/sample", 1)
        step = "listed and deleted: allow s3:ListBucket and s3:DeleteObject"
        await store.delete_under(folder)
    except (StoreRefused, kinds.Unreadable):
        return [Finding(name, "failed", f"a file in it cannot be {step}, and check the login")]
    return [Finding(name, "ok", "a file was written, read, listed and deleted")]


async def archive_findings(plans: Sequence[Plan], settings: Settings) -> list[Finding]:
    if not (archive := archive_for(settings)):
        tasks = (each for plan in plans for each in plan.steps.values())
        reusing = [each.name for each in tasks if isinstance(each, Task) and each.reuse]
        return [
            Finding("archive", "failed", f"{x} has reuse=True, which {NEEDED}") for x in reusing
        ]
    from redraft.archive.writing import try_out

    await archive.do(try_out)
    return [Finding("archive", "ok", "it answers, has its tables, and takes a write")]


async def reader_findings(plans: Sequence[Plan], settings: Settings) -> list[Finding]:
    if not kinds.has("files"):
        is_needed = any(each.shows_images for each in plans)
        said = f"reading a PDF or any other file {kinds.needs('files')}"
        return [Finding("readers", "failed" if is_needed else "skipped", said)]
    from PIL import Image, ImageDraw

    has_ocr, file = kinds.has("ocr"), io.BytesIO()
    if has_ocr:
        picture = Image.new("RGB", (480, 120), "white")
        ImageDraw.Draw(picture).text((20, 30), _SAMPLE, "black", font_size=48)
        picture.save(file, "PDF")
    else:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("sample.txt", _SAMPLE)
    reader = FileReader(settings.model_copy(update={"document_store": None}), None)
    read = await reader.read(
        Plan("check", [Task("check", {"type": "object"})], None, None), file.getvalue(), {}, Lease()
    )
    if read.fault or _SAMPLE[-4:] not in read.text:
        why = read.fault.message if read.fault else "its text is wrong"
        return [Finding("readers", "failed", f"a sample is not read ({why}): install them again")]
    said = "a scanned PDF was read" if has_ocr else f"a file was read; a scan {kinds.needs('ocr')}"
    return [Finding("readers", "ok", said)]

"""An inbox's long document, in parts. Each part's answer must place every page of that part."""

from collections.abc import Sequence

from redraft.correction import decide, inbox
from redraft.correction.faults import Fault
from redraft.correction.feedback import listed
from redraft.correction.merge import Merged
from redraft.correction.split import Part, whole_of
from redraft.engine.parts import Parts, TryPart
from redraft_validators import Violation


class Bundle(Parts):
    async def _with_headings(self) -> Sequence[Part]:
        return self._parts

    async def _merged(self, try_part: TryPart) -> Merged | None:
        job, keys = self._job, self._keys[:-1]
        for key, part in zip(keys, self._parts, strict=True):
            progress = job.progress[key]
            if found := inbox.misplaced(progress.result, inbox.pages_in(job.document, part)):
                self._reopen(key, found)
                if progress.attempts > self._task.max_retries:
                    job.progress[key] = decide.give_up(progress, Fault("invalid", listed(found)))
        if any(job.progress[key].state != "passed" for key in keys):
            return None
        record = inbox.joined([job.progress[key].result for key in keys])
        return Merged(job.document, [whole_of(job.document)], [record])

    def _send_back(self, merged: Merged, violations: Sequence[Violation]) -> None:
        self._send_to_all(violations)

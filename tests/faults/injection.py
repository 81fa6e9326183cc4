"""Which call a fault strikes, whatever the backend. A call is a system call, or a request to S3."""

import threading
from dataclasses import dataclass, field

ON_WRITES = ("kill before", "kill after", "full disk", "repeated request")
ON_ANY_CALL = ("failed request", "lost request")
ON_FILES = ("flipped file", "missing file")
FAULTS = (*ON_WRITES, *ON_ANY_CALL, *ON_FILES)


@dataclass(frozen=True, order=True)
class Call:
    writes: bool
    folder: str  # the top one, within the store


@dataclass
class Injector:
    """It strikes one of the calls that equal `target`, after letting `skip` of them pass."""

    fault: str | None = None
    target: Call | None = None
    skip: int = 0
    calls: list = field(default_factory=list)
    has_struck: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def fate_of(self, key, writes):
        """None, the fault, "dead" for every call of a killed process, or "full disk" once it is full."""
        call = Call(writes, key.partition("/")[0])
        with self._lock:
            self.calls.append(call)
            if not self.has_struck:
                if call != self.target:
                    return None
                self.skip -= 1
                if self.skip >= 0:
                    return None
                self.has_struck = True
                return self.fault
        if self.fault in ("kill before", "kill after"):
            return "dead"
        return "full disk" if self.fault == "full disk" and writes else None


def aimed(fault, calls, random):
    """Each folder is as likely as any other, since most calls go to the stages and few to the log."""
    calls = [call for call in calls if call.writes or fault in ON_ANY_CALL]
    target = random.choice(sorted(set(calls)))
    return Injector(fault, target, random.randrange(calls.count(target)))

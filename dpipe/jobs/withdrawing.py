"""The job that withdraws experiences, with the sequence of an erasure."""

from collections.abc import Sequence

from dpipe.extensions.agents.erasing import erase_from_roster
from dpipe.jobs.host import Host
from dpipe.living import withdrawing
from dpipe.living.erasure.journals import erase_records_of_ids
from dpipe.living.erasure.pruning import finish_erasure
from dpipe.living.erasure.reach import out_of_reach
from dpipe.results import WithdrawResult
from dpipe.stages.refitting.erasure import serve_without_withdrawn
from dpipe_storage.log import read_state
from dpipe_storage.store import Store


def withdraw(
    host: Host, store: str, ids: Sequence[object], tables: Sequence[str], *, erase: bool = False
) -> WithdrawResult:
    """`store` may be a team's folder. An erasure fits again, and only then are workers started."""
    done = withdrawing.withdraw(store, ids, tables, host.progress, erase=erase)
    if not erase:
        return done
    stores = withdrawing.stores_at(store)
    for each in stores:
        erase_records_of_ids(each, ids)
    begun = {each: pending.entry for each in stores if (pending := read_state(each).erasure)}
    for each in begun:
        with host.cluster(each.root) as cluster:
            serve_without_withdrawn(each, cluster, host.progress, host.runner)
    is_team = (folder := Store.at(store)) not in stores
    if is_team and begun:
        erase_from_roster(folder, stores)
    done["erased"] = sum(finish_erasure(each, entry) for each, entry in begun.items())
    done["not_reached"] = out_of_reach(folder, is_team=is_team)
    return done

import dask
import pytest
from distributed import Security

import dpipe
from dpipe.cluster.clients import connect
from tests.living import QUICK
from tests.tables import mixed


@pytest.mark.slow
def test_dasks_tls_settings_hold_for_local_workers_their_teams_and_a_scheduler(tmp_path):
    made = Security.temporary()
    (tmp_path / "certificate").write_text(made.tls_ca_file)
    (tmp_path / "key").write_text(made.tls_client_key)
    files = {"ca-file": "certificate"}
    for role in ("client", "scheduler", "worker"):
        files |= {f"{role}.cert": "certificate", f"{role}.key": "key"}
    secured = {f"distributed.comm.tls.{setting}": str(tmp_path / name) for setting, name in files.items()}
    secured["distributed.comm.require-encryption"] = True
    options = {"action": "action", "shard_rows": 300, **QUICK}
    with dask.config.set(secured), connect(workers=2) as client:
        address = client.scheduler.address
        assert all(each.startswith("tls://") for each in [address, *client.nthreads()])
        assert dpipe.fit(tmp_path / "store", mixed(700), scheduler=address, **options).version == 1
        with dask.config.set(dict.fromkeys(secured)), pytest.raises(dpipe.InputError, match="TLS"):
            dpipe.fit(tmp_path / "store", scheduler=address, **options)

"""Run the files in deploy/ without a container engine. It needs root, debootstrap, python3.12 and SeaweedFS.

FOLDER gets the image, and each container's log.
"""

import argparse
import json
import os
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.hosts import bucket
from tests.hosts.checkout import add_host, call_on
from tests.hosts.containers import Engine, compose_containers, kubernetes_containers
from tests.hosts.image import build
from tests.hosts.network import network, obstacle
from tests.living import QUICK, halves

PAST = halves(300)
LATER = halves(30, 1)
TOKEN = {"DPIPE_API_TOKEN": "a-token-for-tests"}
ASK = """
import sys, httpx
url, token = sys.argv[1:]
client = httpx.Client(base_url=url, transport=httpx.HTTPTransport(retries=11), timeout=300)
question = {"situation": {"x0": 0.9, "x1": 0.5}}
client.get("/health").raise_for_status()
assert client.post("/decide", json=question).status_code == 401
print(client.post("/decide", json=question, headers={"Authorization": f"Bearer {token}"}).text)
"""


def output_of(engine, name, *words):
    result = engine.run(name, *words)
    assert not result.returncode, f"{words} failed in {name}:\n{result.stdout}{result.stderr}"
    return result.stdout


def assert_refitted(engine, name, store):
    info = json.loads(output_of(engine, name, "dpipe", "info", store, "--json"))
    assert (info["version"], info["fitted_experiences"]) == (2, len(PAST) + len(LATER)), info


def assert_answers(engine, service, caller):
    engine.start(service)
    answer = output_of(engine, caller, "python", "-c", ASK, f"http://{service}:8000", *TOKEN.values())
    assert json.loads(answer)["action"] == {"action": "go"}, answer


def rehearse_compose(stack, hosts, image, folder):
    """Fit through the deployment `fit`, and have the deployment `refit` take a file from the inbox."""
    data = folder / "data"
    (data / "inbox").mkdir(parents=True)
    PAST.to_csv(data / "past.csv", index=False)
    for each in (data, data / "inbox"):
        os.chown(each, int(image.user), -1)
    engine = Engine(stack, hosts, image, folder, compose_containers(TOKEN | {"DPIPE_DATA": str(data)}))
    started = {name: engine.start(name) for name in engine.containers if name != "api"}
    assert started["deployments"][0].wait(900) == 0
    run = partial(output_of, engine, "prefect-worker", "prefect", "deployment", "run", "--watch")
    columns = 'columns={"action": ["action"], "id": "key"}'
    run(
        "dpipe-fit/fit",
        "--param",
        'files=["/data/past.csv"]',
        "--param",
        columns,
        "--param",
        f"settings={json.dumps(QUICK)}",
    )
    output_of(engine, "dask-worker", "python", "-c", "import lightgbm, onnxruntime")
    LATER.to_csv(data / "inbox/later.csv", index=False)
    run("dpipe-refit/refit", "--param", "settle=0")
    assert_refitted(engine, "prefect-worker", "/data/store")
    assert_answers(engine, "api", "prefect-worker")


def rehearse_kubernetes(stack, hosts, image, folder):
    """Make a store in a bucket, add rows to it, and have the CronJob re-fit it."""
    store = "s3://bucket/store"
    variables = stack.enter_context(bucket.serving(hosts, folder / "bucket"))
    call_on(add_host(hosts, "analyst"), variables, partial(bucket.fit_and_add, store, PAST, LATER))
    secrets = {"dpipe": variables | {"DPIPE_STORE": store}, "dpipe-api": TOKEN}
    engine = Engine(stack, hosts, image, folder, kubernetes_containers(secrets))
    started = {name: engine.start(name) for name in engine.containers if name != "dpipe-api"}
    assert started["dpipe-refit"][0].wait(900) == 0
    assert_refitted(engine, "dpipe-refit", store)
    assert_answers(engine, "dpipe-api", "dpipe-refit")


def main():
    rehearsals = {"compose": rehearse_compose, "kubernetes": rehearse_kubernetes}
    parser = argparse.ArgumentParser("python -m tests.hosts", description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--only", choices=rehearsals)
    parser.add_argument("--no-build", action="store_true", help="use the image that FOLDER has")
    arguments = parser.parse_args()
    if reason := obstacle():
        parser.error(reason)
    root = arguments.folder / "root"
    image = build(root, is_built=arguments.no_build)
    for name in [arguments.only] if arguments.only else rehearsals:
        folder = arguments.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        with ExitStack() as stack:
            rehearsals[name](stack, stack.enter_context(network(folder / "mounts")), image, folder)
        print(f"Every command in deploy/{name}.yaml has run.", flush=True)


if __name__ == "__main__":
    main()

"""The three POST requests. They bypass FastAPI's validation, which costs more than a decision does."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from dpipe.errors import InputError
from dpipe.ingest.sources.source import Source
from dpipe.living.feedback.confirming import TABLE, confirm
from dpipe.messages import listed
from dpipe.progress import Logged
from dpipe.query.decision import Decision, json_safe
from dpipe.query.recording.recorded import (
    Recorded,
    RecordedAnswer,
    RecordedOptions,
    id_column,
    id_for,
    table_of,
)
from dpipe.results import Json
from dpipe.service.bodies import (
    Asking,
    Confirmation,
    ConfirmBody,
    DecideBody,
    SimilarBody,
    Situation,
    read_body,
)
from dpipe.service.follower import Snapshot
from dpipe.service.guard import own_path
from dpipe.service.running import RunningService
from dpipe_storage.backends.files import PrunedError

Answer = TypeVar("Answer")

# A version may be pruned before the service has seen its successor, and so may that.
ATTEMPTS = 3

logger = logging.getLogger("dpipe")


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An ASGI application that answers one path with JSON, and times that."""

    service: RunningService
    path: str
    answer: Callable[[RunningService, Receive], Awaitable[object]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        service = self.service
        service.start()
        if not service.is_supervised:
            service.supervise_by_signal()
        status = 500
        try:
            body = msgspec.json.encode(await self.answer(service, receive))
            status = 200
        except (HTTPException, InputError, OSError) as error:
            refusal = refusal_of(error)
            status = refusal.status_code
            body = msgspec.json.encode({"detail": refusal.detail})
        finally:
            service.metrics.seconds(self.path, status).observe(time.perf_counter() - started)
        # The waiting requests are all answered before any is sent, which keeps the processor's cache warm.
        await asyncio.sleep(0)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


class Shortcut:
    """The innermost middleware. It spares the POST requests FastAPI's router, and the layers around that."""

    def __init__(self, app: ASGIApp, endpoints: Sequence[Endpoint]) -> None:
        self._app = app
        self._by_request = {("POST", endpoint.path): endpoint for endpoint in endpoints}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        endpoint = self._by_request.get((scope["method"], own_path(scope))) if is_http else None
        await (endpoint or self._app)(scope, receive, send)


def refusal_of(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, InputError):
        return HTTPException(422, str(error)[:2000])
    logger.warning(error)
    return HTTPException(503, "The store cannot be read or written now. The service's log says why.")


async def post_decide(service: RunningService, receive: Receive) -> Json:
    body = await read_body(receive, DecideBody)
    first = service.follower.snapshot
    batched = None
    if body.situation is not None and body.is_plain and first.is_local:
        batched = await first.batcher.decide(body.situation)

    def decide(snapshot: Snapshot, situation: Situation) -> tuple[Decision, Json, Recorded | None]:
        decision = (batched if snapshot is first else None) or snapshot.base.decide(
            situation, body.deadline, min_confidence=body.min_confidence, accept=body.accept, where=body.where
        )
        if body.explain:
            answer = decision.to_dict()
            del answer["precedents"][body.precedents :]
        else:
            answer = snapshot.summaries.of(decision, body.precedents)
        return decision, answer, _recorded(snapshot, body, situation, decision) if service.recorder else None

    is_quick = body.where is None and not body.explain
    answers = []
    # Nothing is counted or recorded until every situation has been decided.
    for decision, answer, record in await _answer_each(service, body, decide, is_quick=is_quick):
        service.metrics.count(decision)
        answer["id"] = record and service.record(record)
        answers.append(answer)
    if service.is_ending and service.recorder:
        service.recorder.flush_or_warn()
    return answers[0] if body.situations is None else {"decisions": answers}


async def post_similar(service: RunningService, receive: Receive) -> Json:
    body = await read_body(receive, SimilarBody)

    def find(snapshot: Snapshot, situation: Situation) -> Json:
        base = snapshot.base
        nearest = base.similar(
            situation, body.count, level=body.level, epsilon=body.epsilon, where=body.where
        )
        return {"precedents": json_safe([each.__getstate__() for each in nearest]), "state": base.state}

    answers = await _answer_each(service, body, find, is_quick=False)
    return answers[0] if body.situations is None else {"results": answers}


async def post_confirm(service: RunningService, receive: Receive) -> object:
    body = await read_body(receive, ConfirmBody)
    if (recorder := service.recorder) is None:
        raise HTTPException(409, "This service does not write to its store. Start it with --record.")
    schema = service.follower.snapshot.opened.version.schema
    parts = [part.name for part in schema.parts]
    known = [*parts, *filter(None, [schema.time, schema.group, schema.weight])]
    rows = []
    for each in body.confirmations or [Confirmation(body.id or 0, body.action or {})]:
        cells = schema.respelled(each.action)
        if not cells.keys() <= set(known) or cells.keys().isdisjoint(parts):
            found = listed(list(cells)) or "nothing"
            raise InputError(f"The `action` of {each.id!r} has {found}, but the parts are {listed(parts)}.")
        rows.append(cells | {id_column(schema): each.id})
    source = Source(table_of(rows, [id_column(schema), *known], schema.notations), name=TABLE)

    def add() -> object:
        recorder.flush()
        return confirm(service.follower.store.root, [source], Logged(), restore=body.restore)

    return await asyncio.wrap_future(service.confirming.submit(add))


async def _answer_each(
    service: RunningService, body: Asking, answer: Callable[[Snapshot, Situation], Answer], *, is_quick: bool
) -> list[Answer]:
    """One quick answer costs less than handing it to a thread would."""

    def answer_all(snapshot: Snapshot) -> list[Answer]:
        if body.situation is not None:
            return [answer(snapshot, body.situation)]
        answers = list[Answer]()
        try:
            answers.extend(answer(snapshot, situation) for situation in body.situations or ())
        except InputError as error:
            raise InputError(f"In `situations[{len(answers)}]`: {error}") from None
        return answers

    follower = service.follower
    attempts = 0
    while True:
        snapshot = follower.snapshot
        try:
            if is_quick and snapshot.is_local and body.situation is not None:
                return answer_all(snapshot)
            return await run_in_threadpool(answer_all, snapshot)
        except PrunedError:
            if (attempts := attempts + 1) == ATTEMPTS:
                raise
            if follower.snapshot is snapshot:
                await run_in_threadpool(follower.refresh)


def _recorded(snapshot: Snapshot, body: DecideBody, situation: Situation, decision: Decision) -> Recorded:
    encode = msgspec.json.encode
    return Recorded(
        id_for(snapshot.opened.version.schema, situation),
        time.time_ns() // 1000,
        decision.state,
        encode(situation),
        encode(RecordedOptions(body.min_confidence, body.where, body.accept, body.deadline)),
        encode(RecordedAnswer.of(decision)),
    )

"""The FastAPI application."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from dpipe.service.description import describe_service
from dpipe.service.endpoints import Endpoint, Shortcut, post_confirm, post_decide, post_similar, refusal_of
from dpipe.service.guard import Guard, read_token
from dpipe.service.running import RunningService
from dpipe_storage.store import Store

# Whatever Swagger UI and the store's words may hold, the page can then reach no other host.
DOCS_POLICY = "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'"


def create_app(store: str | os.PathLike[str], *, record: bool = False, guard: bool = True) -> FastAPI:
    """Make the application that `dpipe api` runs, to run it yourself or to mount it in your own.

    It opens the store at once, and follows it from then on.

    Args:
        store: The store's folder or URL.
        record: Whether to record each decision in the store, and to take confirmations.
        guard: Whether to check the `Host` and `Origin` headers, and the token in `DPIPE_API_TOKEN`. Turn this
            off only if your own application decides who may call it.

    Examples:
        >>> from fastapi import FastAPI
        >>> from dpipe.service import create_app
        >>> app = FastAPI()
        >>> app.mount("/patrols", create_app("store", record=True))
    """
    token = read_token() if guard else None
    service = RunningService(Store.open(store), record=record)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.is_supervised = True
        service.start()
        yield
        service.stop()

    # FastAPI would otherwise look for OpenTelemetry's settings on every request.
    app = FastAPI(
        title="dpipe",
        openapi_url=None,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    answers = {"/decide": post_decide, "/similar": post_similar, "/confirm": post_confirm}
    endpoints = [Endpoint(service, path, answer) for path, answer in answers.items()]
    # The router still tells a caller who has the wrong method.
    for endpoint in endpoints:
        app.add_route(endpoint.path, endpoint, ["POST"])  # type: ignore[arg-type]
    app.add_middleware(Shortcut, endpoints=endpoints)
    if guard:
        app.add_middleware(Guard, token=token)

    @app.get("/health")
    async def health() -> Response:
        service.start()
        return JSONResponse(service.health())

    @app.get("/info")
    def info() -> Response:
        try:
            return JSONResponse(service.follower.snapshot.info)
        except OSError as error:
            raise refusal_of(error) from None

    @app.get("/metrics")
    async def metrics() -> Response:
        text = service.metrics.render(service.follower.snapshot.base.version, service.stale_seconds)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    async def openapi(request: Request) -> Response:
        description = describe_service(service.follower.snapshot, has_token=token is not None)
        return JSONResponse(description | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    @app.get("/docs")
    async def docs() -> Response:
        # These addresses are relative, so they hold wherever the application is mounted.
        page = get_swagger_ui_html(
            openapi_url="openapi.json",
            title="dpipe",
            swagger_js_url="swagger/swagger-ui-bundle.js",
            swagger_css_url="swagger/swagger-ui.css",
            swagger_favicon_url="swagger/favicon-32x32.png",
            swagger_ui_parameters={"validatorUrl": None},
        )
        page.headers["Content-Security-Policy"] = DOCS_POLICY
        return page

    app.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    return app

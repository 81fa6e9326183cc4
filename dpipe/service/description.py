"""The OpenAPI description, with the served version's own features and parts."""

from importlib.metadata import version as release_of

import msgspec

from dpipe.results import ConfirmResult, Json
from dpipe.service.bodies import MOST_BODY_BYTES, ConfirmBody, DecideBody, SimilarBody
from dpipe.service.follower import Snapshot
from dpipe.space.features.feature import Feature
from dpipe.space.features.registry import describe_feature, kind_of
from dpipe.space.parts.kinds import describe_part, kind_of_part, typed_values
from dpipe.space.schema import Schema

REFERENCE = "#/components/schemas/{name}"
# A feature of any other kind is text.
JSON_TYPES = {"number": ["number", "string"], "flag": ["boolean", "string"], "vector": ["array"]}
REFUSALS = {
    "400": "The body is not JSON.",
    "413": f"The body is over {MOST_BODY_BYTES >> 20} MB.",
    "422": "A field is wrong, and `detail` names it.",
    "503": "The store cannot be read or written now.",
}


def describe_service(snapshot: Snapshot, *, has_token: bool) -> Json:
    schema = snapshot.opened.version.schema
    types = (DecideBody, SimilarBody, ConfirmBody, ConfirmResult)
    _, schemas = msgspec.json.schema_components(types, ref_template=REFERENCE)
    schemas |= _of_store(schema)
    for name in ("DecideBody", "SimilarBody"):
        fields = schemas[name]["properties"]
        fields["situation"] = _reference("Situation")
        fields["situations"] = fields["situations"]["anyOf"][0] | {"items": _reference("Situation")}
    for name in ("ConfirmBody", "Confirmation"):
        schemas[name]["properties"]["action"] = _reference("Action")
    situation = {"situation": {each.column: _example(each) for each in schema.features if not each.aspect}}
    action = {
        part.name: part.amount_scale.median
        if part.scale
        else part.edges[0]
        if part.edges
        else typed_values(part)[0]
        for part in schema.parts
    }
    decided = _one_or_several("Decision", "decisions")
    description: Json = {
        "openapi": "3.1.0",
        "info": {
            "title": "dpipe",
            "version": release_of("dpipe"),
            "description": f"Decisions by precedent, from version {snapshot.base.version} of the store.",
        },
        "paths": {
            "/decide": _post("decide", "Decide situations", "DecideBody", situation, decided),
            "/similar": _post(
                "similar",
                "Find the nearest experiences",
                "SimilarBody",
                situation,
                _one_or_several("Nearest", "results"),
            ),
            "/confirm": _post(
                "confirm",
                "Give the actions that proved right",
                "ConfirmBody",
                {"id": "the decision's id", "action": action},
                _reference("ConfirmResult"),
            ),
            "/health": _get("health", "The version that decides, and how stale it is"),
            "/info": _get("info", "What `dpipe info --json` prints"),
            "/metrics": _get("metrics", "Counts and timings for Prometheus"),
        },
        "components": {"schemas": schemas},
    }
    if has_token:
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return description


def _of_store(schema: Schema) -> Json:
    features = {
        feature.column: _typed(*JSON_TYPES.get(feature.kind, ["string"]), "null")
        | {"description": describe_feature(feature)}
        for feature in schema.features
        if not feature.aspect
    }
    if schema.id is not None:
        features[schema.id] = _typed("string", "integer", "null") | {"description": "The situation's own id"}
    parts = {part.name: {"description": describe_part(part)} for part in schema.parts}
    amounts = [part.name for part in schema.parts if kind_of_part(part).is_estimated]
    precedents = _array(_reference("Precedent"))
    return {
        "Situation": _object(features),
        "Action": _object(parts),
        "Precedent": _object(
            dict.fromkeys(["experience", "row"], _typed("integer"))
            | dict.fromkeys(["share", "distance"], _typed("number"))
            | {"source": _typed("string"), "values": _typed("object")}
        ),
        "Nearest": _object({"precedents": precedents, "state": _typed("string")}),
        "Decision": _object(
            {
                "action": _reference("Action"),
                "confidence": _object({name: _typed("number") for name in parts if name not in amounts}),
                "ranges": _object(dict.fromkeys(amounts, _array(_typed("number")))),
                "version": _typed("integer"),
                "round": _typed("string"),
                "unfamiliar": _typed("boolean"),
                "novelty": _typed("number", "null"),
                "unused": _array(_typed("string")),
                "abstained": _array(_typed("string")),
                "precedents": precedents,
                "state": _typed("string"),
                "id": _typed("string", "null")
                | {"description": "The id under which it is recorded, if it is"},
            }
        ),
    }


def _example(feature: Feature) -> object:
    if feature.kind == "number":
        return float(f"{feature.mean:.4g}")
    if feature.words:
        return feature.words[0]
    return None if feature.embedding or feature.kind == "date" else kind_of(feature).example


def _post(name: str, summary: str, body: str, example: Json, answer: Json) -> Json:
    content = {"application/json": {"schema": _reference(body), "example": example}}
    responses = {"200": {"description": "Done.", "content": {"application/json": {"schema": answer}}}}
    refusals = {status: {"description": reason} for status, reason in REFUSALS.items()}
    request = {"required": True, "content": content}
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": request,
            "responses": responses | refusals,
        }
    }


def _get(name: str, summary: str) -> Json:
    return {"get": {"operationId": name, "summary": summary, "responses": {"200": {"description": "Done."}}}}


def _one_or_several(name: str, key: str) -> Json:
    return {"anyOf": [_reference(name), _object({key: _array(_reference(name))})]}


def _reference(name: str) -> Json:
    return {"$ref": REFERENCE.format(name=name)}


def _typed(*types: str) -> Json:
    return {"type": list(types) if len(types) > 1 else types[0]}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties}

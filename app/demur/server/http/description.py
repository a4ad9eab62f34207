"""The OpenAPI description. FastAPI describes its own routes, and the table of operations is added to them."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from demur.scoring.kinds.table import KINDS
from demur.server.http import problems
from demur.server.http.routes import ROUTES, Route

_REFERENCE = "#/components/schemas/{model}"
_MEANINGS = {
    400: "The body cannot be parsed",
    401: "No valid key",
    403: "The key, origin or host is not allowed",
    404: "No such calibration",
    408: "The body came too slowly",
    409: "The request does not fit the calibration",
    413: "Past a limit",
    415: "Neither JSON nor MessagePack",
    422: "Invalid, or not enough evidence to calibrate",
    429: "Full; try again after Retry-After",
    503: "Something the service needs is unavailable",
}
NAME_EXAMPLES: dict[str, Any] = {"example": {"value": "example"}}


def _reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=model.__name__)}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {problems.MEDIA_TYPE: {"schema": _reference(problems.Problem)}}
    return {
        str(status): {"description": _MEANINGS[status], "content": content}
        for status in (401, 403, *statuses)
    }


def _describe_route(route: Route) -> dict[str, Any]:
    operation = route.operation
    name = {
        "name": "name",
        "in": "path",
        "required": True,
        "schema": {"type": "string"},
        "examples": NAME_EXAMPLES,
    }
    success: dict[str, Any] = {
        "description": "Success. With `Accept: application/msgpack` it comes in that form."
    }
    if operation.reply is not None:
        success["content"] = {"application/json": {"schema": _reference(operation.reply)}}
    dry_run: dict[int | str, Any] = {"200": success | {"description": "A dry run"}}
    described = {
        "tags": [operation.tag],
        "summary": operation.summary,
        "operationId": "_".join(filter(None, (route.name, route.kind))),
        "parameters": [name] if "{name}" in route.path else [],
        "responses": {
            **(dry_run if operation.status == 201 else {}),
            str(operation.status): success,
            **refusals(*_MEANINGS if operation.bodies else (404, 422, 429, 503)),
        },
    }
    if bodies := [_reference(model) for model in operation.bodies]:
        content = {
            "schema": bodies[0] if len(bodies) == 1 else {"anyOf": bodies},
            "examples": {model.__name__: {"value": model.example} for model in operation.bodies},
        }
        described["requestBody"] = {
            "required": True,
            "description": "Also read as `application/msgpack`.",
            "content": {"application/json": content},
        }
    return described


def describe(app: FastAPI) -> dict[str, Any]:
    description = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    paths: dict[str, dict[str, Any]] = {}
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(problems.Problem, "serialization")]
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _describe_route(route)
        models += [(reply, "serialization") for reply in [route.operation.reply] if reply is not None]
        models += [(body, "validation") for body in route.operation.bodies]
    description["paths"] = paths | description["paths"]
    schemas = models_json_schema(list(dict.fromkeys(models)), ref_template=_REFERENCE)[1]["$defs"]
    for kind in KINDS.values():
        # A generated client would send each default, and get 409 from a calibration made with another value.
        for option in kind.kept_options:
            field = schemas[kind.__name__]["properties"][option]
            if (default := field.pop("default", None)) is not None:
                stated = f"By default the calibration's, or else `{json.dumps(default)}`."
                field["description"] = f"{field.get('description', '')} {stated}".strip()
    components = description["components"]
    components["schemas"] = dict(sorted((schemas | components["schemas"]).items()))
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{}, {"key": []}]
    return description

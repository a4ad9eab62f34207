"""Builds the OpenAPI description that `/openapi.json` and `/docs` serve.

FastAPI describes its own routes. The operations' routes are plain ASGI, which it cannot see, so they are
described here from the table of operations.
"""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from demur.engine.operations.base import Operation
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
    """Describe the error replies with these statuses, and those for a key, which any route may give."""
    content = {problems.MEDIA_TYPE: {"schema": _reference(problems.Problem)}}
    return {
        str(status): {"description": _MEANINGS[status], "content": content}
        for status in (401, 403, *statuses)
    }


def _describe_responses(operation: Operation) -> dict[int | str, Any]:
    """Describe an operation's successes and refusals, by status."""
    success: dict[str, Any] = {
        "description": "Success. With `Accept: application/msgpack` it comes in that form."
    }
    if operation.reply is not None:
        success["content"] = {"application/json": {"schema": _reference(operation.reply)}}
    responses: dict[int | str, Any] = {}
    if operation.status == 201:
        responses["200"] = success | {"description": "A dry run"}
    responses[str(operation.status)] = success
    if operation.bodies:
        return responses | refusals(*_MEANINGS)
    return responses | refusals(404, 422, 429, 503)


def _describe_route(route: Route) -> dict[str, Any]:
    """Return the OpenAPI operation object for a route."""
    operation = route.operation
    name_parameter = {
        "name": "name",
        "in": "path",
        "required": True,
        "schema": {"type": "string"},
        "examples": NAME_EXAMPLES,
    }
    described: dict[str, Any] = {
        "tags": [operation.tag],
        "summary": operation.summary,
        "operationId": "_".join(filter(None, (route.name, route.kind))),
        "parameters": [name_parameter] if "{name}" in route.path else [],
        "responses": _describe_responses(operation),
    }
    bodies = [_reference(model) for model in operation.bodies]
    if bodies:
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
    """Return the OpenAPI description of the whole app."""
    description = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    paths: dict[str, dict[str, Any]] = {}
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(problems.Problem, "serialization")]
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _describe_route(route)
        if route.operation.reply is not None:
            models.append((route.operation.reply, "serialization"))
        models += [(body, "validation") for body in route.operation.bodies]
    description["paths"] = paths | description["paths"]
    _, definitions = models_json_schema(list(dict.fromkeys(models)), ref_template=_REFERENCE)
    schemas = definitions["$defs"]
    _put_kept_defaults_in_words(schemas)
    components = description["components"]
    components["schemas"] = dict(sorted((schemas | components["schemas"]).items()))
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{}, {"key": []}]  # with no key, or with one
    return description


def _put_kept_defaults_in_words(schemas: dict[str, Any]) -> None:
    """Move the default of each option that a calibration keeps from its schema into its description.

    A generated client would send each default, and get 409 from a calibration made with another value.
    """
    for kind in KINDS.values():
        for option in kind.kept_options:
            field = schemas[kind.__name__]["properties"][option]
            default = field.pop("default", None)
            if default is not None:
                stated = f"By default the calibration's, or else `{json.dumps(default)}`."
                field["description"] = f"{field.get('description', '')} {stated}".strip()

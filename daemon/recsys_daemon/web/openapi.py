"""The API's OpenAPI document."""

from importlib.metadata import version
from typing import Any

import msgspec

from recsys_daemon.web import shapes
from recsys_daemon.web.answers import ENDPOINTS
from recsys_daemon.web.arguments import MOST_IN_QUERY, OBJECTS, TEXTS, is_list

_FAULTS = {
    "400": "The request is wrong, and the message names the field.",
    "401": "The token is missing or wrong.",
    "403": "The Host header is not this machine's, or the daemon has no token and is not on loopback.",
    "404": "There is no such user.",
    "413": "The body is too large.",
    "422": "The request is well formed, and does not fit this model.",
    "503": "No model is loaded yet, or the daemon is overloaded.",
}
_OVERLONG_URL = {"text/plain": {"schema": {"type": "string", "description": "The URL is over 64 KB: use POST."}}}


def document() -> dict[str, Any]:
    kinds = list({shapes.Problem, *(kind for endpoint in ENDPOINTS for kind in (endpoint.takes, endpoint.gives))})
    references, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    as_json = {
        kind: {"application/json": {"schema": reference}} for kind, reference in zip(kinds, references, strict=True)
    }
    paths = {}
    for endpoint in ENDPOINTS:
        takes = schemas[endpoint.takes.__name__]
        responses = {"200": {"description": "The answer.", "content": as_json[endpoint.gives]}}
        responses |= {code: {"description": text, "content": as_json[shapes.Problem]} for code, text in _FAULTS.items()}
        responses["400"]["content"] = as_json[shapes.Problem] | _OVERLONG_URL
        operation = {"summary": takes["description"], "responses": responses}
        parameters = [
            _parameter(name, schema, name in takes["required"], is_list(endpoint.takes, name))
            for name, schema in takes["properties"].items()
        ]
        paths[endpoint.path] = {
            "get": operation | {"parameters": parameters},
            "post": operation | {"requestBody": {"required": True, "content": as_json[endpoint.takes]}},
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "recsys-stream", "version": version("recsys-stream")},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _parameter(name: str, schema: dict[str, Any], required: bool, repeats: bool) -> dict[str, Any]:
    parameter = {"name": name, "in": "query", "required": required}
    if name in OBJECTS:
        return parameter | {"content": {"application/json": {"schema": schema}}}
    # A query string has no null, and its ids are text.
    left_out = ("null", "integer") if name in TEXTS else ("null",)
    plain = next((option for option in schema.get("anyOf", ()) if option.get("type") not in left_out), schema)
    if repeats:
        plain = plain | {
            "items": {"type": "string", "maxLength": 256},
            "minItems": int(required),
            "maxItems": MOST_IN_QUERY,
        }
    elif name in TEXTS and "type" not in plain:
        plain = {"type": "string", "maxLength": 256}
    return parameter | {"schema": plain}

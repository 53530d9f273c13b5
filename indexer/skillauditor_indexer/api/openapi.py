"""Generates the OpenAPI document from the operations and their models."""

import inspect
import re
from importlib.metadata import version
from typing import Any

import msgspec

from skillauditor_indexer.api import models
from skillauditor_indexer.api.routes import OPERATIONS, Operation
from skillauditor_indexer.server.http_messages import Problem

_PATH_PARAMETERS = {
    "hash": msgspec.json.schema(models.Hash),
    "name": {"type": "string", "minLength": 1},
    "sender": {"type": "string", "minLength": 1},
    "data": {"type": "string", "minLength": 1},
    "cid": {"type": "string", "pattern": "^[bB][a-zA-Z2-7]{58}$"},
}


def build_document() -> dict[str, Any]:
    """Return the OpenAPI 3.1 document."""
    operation_models = [
        model
        for operation in OPERATIONS
        for model in (operation.response_type, operation.body_type)
        if isinstance(model, type)
    ]
    types = [Problem, models.Event, *operation_models]
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    content = {
        model: {"application/json": {"schema": reference}}
        for model, reference in zip(types, references, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "SkillAuditor node", "version": version("skillauditor")},
        "paths": {
            operation.path: {operation.method.lower(): _describe_operation(operation, content)}
            for operation in OPERATIONS
        },
        "components": {"schemas": schemas},
    }


def _describe_operation(operation: Operation, content: dict[type, Any]) -> dict[str, Any]:
    response_content = content.get(operation.response_type) or {
        operation.response_type: {"schema": {"type": "string"}}
    }
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _PATH_PARAMETERS[name]}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    if operation.query_type:
        fields = msgspec.json.schema(operation.query_type)["$defs"][operation.query_type.__name__][
            "properties"
        ]
        parameters += [
            {
                "name": name,
                "in": "query",
                "allowEmptyValue": True,
                "schema": _remove_null_type(schema),
            }
            for name, schema in fields.items()
        ]
    description = {
        "operationId": operation.handler.__name__,
        "description": inspect.getdoc(operation.handler),
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success", "content": response_content},
            "304": {"description": "The ETag matches `If-None-Match`"},
            "4XX": {
                "description": "A bad request, or nothing found",
                "content": content[Problem],
            },
            "503": {
                "description": "The node is temporarily unavailable",
                "content": content[Problem],
            },
        },
    }
    if operation.body_type:
        description["requestBody"] = {"required": True, "content": content[operation.body_type]}
    return description


def _remove_null_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove `null` from `schema`: a query string omits the parameter instead."""
    choices: list[dict[str, Any]] = schema.get("anyOf", [schema])
    return next(choice for choice in choices if choice.get("type") != "null")

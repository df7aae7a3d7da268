"""Resolves the `$ref`s of a user's JSON Schema to files relative to it. Nothing is fetched."""

import posixpath
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from referencing import Registry, Resource
from referencing.exceptions import NoSuchResource
from referencing.jsonschema import DRAFT202012, specification_with

#: Stands for the file system in base URIs. A reference can reach it only by being relative.
_LOCAL_ROOT = "https://local.invalid/files"


def create_registry(
    schema: dict[str, Any], directory: Path, read_schema: Callable[[Path], Any]
) -> tuple[str, Registry[Any]]:
    """Return the URI of `schema`, and a registry that holds it.

    The registry calls `read_schema` once for each file that is referred to. If `schema` has an
    absolute `$id`, `directory` stands for the directory of that URI.
    """
    specification = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    root = specification.create_resource(schema)
    directory_uri = _LOCAL_ROOT + urlsplit(directory.absolute().as_uri()).path.rstrip("/") + "/"
    root_uri = urljoin(directory_uri + "-", (root.id() or "").partition("#")[0])
    base = urlsplit(root_uri)

    @cache
    def retrieve_resource(uri: str) -> Resource[Any]:
        target = urlsplit(uri)
        is_local = uri.startswith(_LOCAL_ROOT + "/") == root_uri.startswith(_LOCAL_ROOT + "/")
        if is_local and target[:2] == base[:2]:
            relative = posixpath.relpath("/" + target.path, "/" + posixpath.dirname(base.path))
            if (path := directory / unquote(relative)).is_file():
                return Resource.from_contents(read_schema(path), specification)
        raise NoSuchResource(uri)

    return root_uri, Registry(retrieve=retrieve_resource).with_resource(root_uri, root)  # type: ignore[call-arg]

"""Runs independent git commands at the same time."""

from collections.abc import Awaitable
from typing import Any, TypeVar

import anyio

First = TypeVar("First")
Second = TypeVar("Second")


async def side_by_side(first: Awaitable[First], second: Awaitable[Second]) -> tuple[First, Second]:
    """The results of both steps. A failure is raised once both have ended."""
    results: list[Any] = [None, None]
    errors: list[Exception] = []

    async def run(index: int, step: Awaitable[object]) -> None:
        try:
            results[index] = await step
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        group.start_soon(run, 0, first)
        group.start_soon(run, 1, second)
    if errors:
        raise errors[0]
    return results[0], results[1]

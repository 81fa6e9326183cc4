"""What a request may hold, and how a request is refused."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.types import Receive

MOST_BODY_BYTES = 4 << 20
MOST_SITUATIONS = 1000
MOST_CONFIRMATIONS = 10_000
MOST_PRECEDENTS = 100

Situation = dict[str, Any]
Conditions = dict[str, Any]
DecisionId = Annotated[str, Meta(min_length=1)] | int


class Asking(msgspec.Struct, forbid_unknown_fields=True):
    situation: Situation | None = None
    situations: Annotated[list[Situation], Meta(max_length=MOST_SITUATIONS)] | None = None
    where: Annotated[Conditions | None, Meta(description="Only such experiences are precedents.")] = None

    def __post_init__(self) -> None:
        if (self.situation is None) == (self.situations is None):
            raise ValueError("Give either `situation`, with the features by name, or a list of `situations`")


class DecideBody(Asking):
    """One situation or several, with the keywords of `Base.decide`."""

    min_confidence: Annotated[float, Meta(ge=0, le=1, description="A less sure part is left undecided.")] = (
        0.0
    )
    accept: Annotated[Conditions | None, Meta(description="Only such an action may be decided.")] = None
    deadline: Annotated[float, Meta(ge=0, description="The seconds allowed for each situation.")] | None = (
        None
    )
    precedents: Annotated[int, Meta(ge=0, le=MOST_PRECEDENTS, description="How many to list.")] = 3
    explain: Annotated[bool, Meta(description="Whether to give alternatives, reasons and differences.")] = (
        False
    )

    @property
    def is_plain(self) -> bool:
        """Whether it gives none of the keywords of `Base.decide`."""
        return (
            self.where is None and self.accept is None and self.deadline is None and not self.min_confidence
        )


class SimilarBody(Asking):
    """One situation or several, with the keywords of `Base.similar`."""

    count: Annotated[int, Meta(ge=1, le=MOST_PRECEDENTS, description="How many experiences to list.")] = 10
    level: Annotated[int, Meta(ge=1, description="The level of the map to search in.")] | None = None
    epsilon: Annotated[float, Meta(gt=0, description="The kernel width of that map.")] | None = None


class Confirmation(msgspec.Struct, forbid_unknown_fields=True):
    """A decision's id, and the action that proved right."""

    id: DecisionId
    action: dict[str, Any]


class ConfirmBody(msgspec.Struct, forbid_unknown_fields=True):
    """One `id` and `action`, or a list of `confirmations`."""

    id: DecisionId | None = None
    action: dict[str, Any] | None = None
    confirmations: Annotated[list[Confirmation], Meta(min_length=1, max_length=MOST_CONFIRMATIONS)] | None = (
        None
    )
    restore: Annotated[bool, Meta(description="Whether they may undo a correction or a withdrawal.")] = False

    def __post_init__(self) -> None:
        if not (self.id is None) == (self.action is None) == (self.confirmations is not None):
            raise ValueError("Give either `id` and `action`, or a list of `confirmations` that have them")


Body = TypeVar("Body")


async def read_body(receive: Receive, kind: type[Body]) -> Body:
    data = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise HTTPException(400, "The body was cut short.")
        data += message.get("body", b"")
        if len(data) > MOST_BODY_BYTES:
            raise HTTPException(
                413, f"The body is over {MOST_BODY_BYTES >> 20} MB. Send it in several requests."
            )
        if not message.get("more_body"):
            break
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"{str(error)[:500]}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"The body must be JSON in UTF-8. {error}.") from None

"""The base of every record that is kept in a file."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    # Keys from a later release survive being read and written again.
    model_config = ConfigDict(frozen=True, extra="allow")

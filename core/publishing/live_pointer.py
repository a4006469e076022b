"""The file in a state folder that names the live model, for readers with no access to the output database."""

from pydantic import BaseModel, ValidationError

from ..folders import Folder

_NAME = "live.json"


class LivePointer(BaseModel, frozen=True):
    """Its names are a format."""

    output: str  # stands for the tables that the folder belongs to
    model: str  # these two are keys of files in the folder
    storefront: str

    @classmethod
    def read(cls, folder: Folder) -> LivePointer | None:
        try:
            with folder.open(_NAME) as file:
                return cls.model_validate_json(file.read())
        except FileNotFoundError, ValidationError:
            return None

    def write(self, folder: Folder) -> None:
        with folder.writing(_NAME) as file:
            file.write(self.model_dump_json().encode())

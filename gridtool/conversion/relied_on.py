"""Resume from another tool's store that is too large to stamp, by checking the objects that were read."""

import os
from pathlib import Path

from gridtool.formats.index.files import states_of
from gridtool.io.stamp import Stamp
from gridtool.io.trees import unsurveyed
from gridtool.model.dataset import Dataset
from gridtool.store.staging import Staging, remarks_for


class ReliedOn:
    def __init__(self, dataset: Dataset) -> None:
        self._stores = [it for it in unsurveyed(dataset.files) if not it.opened_as]
        self.indexed = states_of(dataset.files)
        self._token = os.urandom(16).hex()

    def token(self, dest: Path, job: str) -> str:
        """What to add to the id `job`: an interrupted run's if all that it read is unchanged, or else new."""
        if not self._stores:
            return ""
        remarks = list(remarks_for(dest, job))
        for number, store in enumerate(self._stores):
            read = {(key, seen and Stamp(*seen)) for it in remarks for key, seen in it["read"][number]}
            if not all(store.place.map(store.still_has, read)):
                return self._token
        self._token = remarks[0]["token"] if remarks else self._token
        return self._token

    def record(self, staging: Staging) -> None:
        """Before any task is, so that the journal has all that its tasks rely on."""
        if any(read := [store.news() for store in self._stores]):
            staging.remark({"token": self._token, "read": read})

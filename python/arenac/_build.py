"""A request's library in the cache."""

import json
import shutil

from ._cache import Folder, trim
from ._compiler import Said
from ._errors import CompileError
from ._request import Request

LIBRARY_NAME = "model"


class Build:
    """The sizes of its files are written last, and mark it as whole while they are true."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._digests = request.source.digests()
        self._folder = Folder(request.root, request.key(self._digests))
        self.library = self._folder.path / "library"
        self._log, self._plan = self._folder.path / "log.txt", self._folder.path / "plan.json"
        self._mark = self._folder.path / "sizes.json"
        self.was_cached = self._is_whole()  # which a read-only cache can tell too
        if not self.was_cached:
            with self._folder.alone():
                if not self._is_whole():
                    self._compile()

    def _sizes(self) -> str:
        files = self._log, self._plan, *sorted(self.library.iterdir())
        return json.dumps({file.name: file.stat().st_size for file in files})

    def _is_whole(self) -> bool:
        try:
            return self._mark.read_bytes() == self._sizes().encode()
        except FileNotFoundError:
            return False

    def _compile(self) -> None:
        self._mark.unlink(missing_ok=True)
        shutil.rmtree(self.library, ignore_errors=True)
        said = self.request.run(
            "compile", "-v", "--json", f"--name={LIBRARY_NAME}", f"--output={self.library}"
        )
        self.check_source()
        self._log.write_text(said.log, "utf-8")
        self._plan.write_text(said.output, "utf-8")
        self._mark.write_text(self._sizes(), "utf-8")
        trim(self.request.root)

    def redo(self) -> None:
        with self._folder.alone():
            self._compile()

    def check_source(self) -> None:
        if self.request.source.digests() != self._digests:
            raise CompileError(f"{self.request.source.path} is no longer what was compiled")

    def log(self) -> str:
        return self._log.read_text("utf-8")

    def said(self) -> Said:
        return Said(self._plan.read_text("utf-8"), self.log())

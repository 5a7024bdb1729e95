"""The Python that the README and the manual show must run."""

import contextlib
import importlib.util
import io
import re
import unittest
from pathlib import Path
from unittest import mock

from common import LABELS, Case

ROOT = Path(__file__).resolve().parents[2]


class Manual(Case):
    def test_each_page_runs_in_order(self):
        """Without PyTorch, the blocks that need it are left out."""
        has_torch = importlib.util.find_spec("torch")
        for page in "README.md", "docs/python.md":
            blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
            code = "\n".join(block for block in blocks if has_torch or "torch." not in block)
            with (
                self.subTest(page),
                contextlib.chdir(ROOT),
                contextlib.redirect_stdout(io.StringIO()) as printed,
                mock.patch("arenac._request.cache_root", return_value=self.cache),
            ):
                exec(code, {})
                self.assertIn(str(LABELS)[1:-1], printed.getvalue().replace(",", ""))


if __name__ == "__main__":
    unittest.main()

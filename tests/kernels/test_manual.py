import re
from pathlib import Path

from runners import rust_ops


def test_the_library_example():
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(example, names)
    rust_ops.set_num_threads(None)
    assert names["rows"].tolist() == [[18, 20, 22], [30, 40, 50]]

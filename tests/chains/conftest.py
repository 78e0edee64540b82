import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture
def outside():
    """Other projects' chains, which are not distributed with this one."""
    folder = Path(os.environ.get("BMC_OUTSIDE_DATA", "")) / "chains"
    if "BMC_OUTSIDE_DATA" not in os.environ or not folder.is_dir():
        pytest.skip("BMC_OUTSIDE_DATA names no folder with chains/ in it")
    return folder

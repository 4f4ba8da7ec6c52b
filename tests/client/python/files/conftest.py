import pytest

import ketstream


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ketstream.read(tmp_path / name, **options).tolist()

    return read

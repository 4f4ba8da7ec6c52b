"""The bytes that the library hands to Python: errors, texts, descriptions and engines' names."""

import pytest

INTERRUPTED = """
circuit, other = layers(3), ketstream.Client("local")

def outcome():
    try:
        return str({call})
    except ketstream.InvalidInput as error:
        return str(error)

expected = outcome()
sys.setprofile(lambda *_: other.describe())
try:
    found = outcome()
finally:
    sys.setprofile(None)
assert found == expected, found
print(found)
"""


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ("local.explain(circuit, disassemble=True)", "pass"),
        ("local.describe().encodings", "amplitude"),
        ("local.gram([[0, 1], [1, 0]], 'amplitude')", "[[1. 0.]"),
        ("local.encode([0, 0], 'amplitude')", "row 0"),
        ("local.encode([1], 'angle', engine='cuda:77')", 'no device "cuda:77"'),
    ],
    ids=["text", "description", "engines", "error of a batch", "error of a start"],
)
def test_reply_survives_other_calls_of_its_thread(python, call, phrase):
    """A dropped stream's finalizer, or a signal handler, may call the library at any moment.

    The profile hook stands in for both, whenever a function is entered or left.
    """
    assert phrase in "\n".join(python(INTERRUPTED.format(call=call)))


@pytest.mark.native
def test_replies_are_freed(python):
    text = """
circuit = layers(8, 40)
explain = lambda: local.explain(circuit, disassemble=True)
calls = (32 << 20) // len(explain())
start = status("RssAnon")
for _ in range(calls):
    explain()
print(status("RssAnon") - start < 8 << 10)
"""
    assert python(text) == ["True"]

import pytest

from tests.text.grammar.probe import start_probe


@pytest.fixture(scope="session")
def ask(real_vocabulary):
    with start_probe(real_vocabulary) as probe:
        yield probe

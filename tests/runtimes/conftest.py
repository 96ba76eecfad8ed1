import pytest

SLOW_ON = {"kubernetes": "many_pods", "docker": "racing"}


def pytest_configure(config):
    config.addinivalue_line("markers", "many_pods: slow on Kubernetes, where each pod takes seconds to start")
    config.addinivalue_line("markers", "racing: slow on Docker, since `make test-cluster` runs it")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker(SLOW_ON[config.getoption("runtime")]):
            item.add_marker(pytest.mark.slow)

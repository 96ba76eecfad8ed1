import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "many_pods: slow on Kubernetes, where each pod takes seconds to start")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("many_pods") and config.getoption("runtime") == "kubernetes":
            item.add_marker(pytest.mark.slow)

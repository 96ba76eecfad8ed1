from typer.testing import CliRunner

from sandbox_agent.cli.app import app
from sandbox_agent.cli.options import parse_limits


def test_limits_take_the_same_words_and_units_as_sandboxd():
    limits = parse_limits("never", "None", "30m")
    assert (limits.max_rounds, limits.max_cost, limits.max_time) == (None, None, 1800)


def test_h_is_help():
    result = CliRunner().invoke(app, ["run", "-h"])
    assert result.exit_code == 0 and "Do one task" in result.output

"""The README's examples, in order and as they are written. Only the model is ours."""

import re

from tests.agent.conftest import database_url, model, user_env  # noqa: F401
from tests.docs.reader import ROOT
from tests.support.model import bash


def test_the_examples_work(daemon, read, claim, model, user_env):  # noqa: F811
    claim("nico")
    model.script(bash("cat note > reply.txt"), "Answered.")
    # tests/test_setup.py runs make, and tests/typescript runs the TypeScript.
    reader = read("README.md", user_env(daemon), skip=["make ", "import { Client }"])
    assert reader.follow(until="from sandboxd import").endswith("\nhi\n")
    assert reader.follow(until="sandbox-agent run").strip() == "hi"
    assert "Answered." in reader.follow()
    assert daemon.client.sandbox("nico").read_file("reply.txt") == b"hi\n"


def test_every_link_of_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        text = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
        for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', text):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (
                    page.name,
                    anchor,
                )

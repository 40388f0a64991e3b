"""What holds for every page."""

import re
import subprocess
import tomllib

import yaml

from cluster import ROOT, redraft
from pages import DOCS

PAGES = [ROOT / "README.md", *DOCS.glob("**/*.md")]


def test_every_link_in_the_docs_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                known = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
                assert anchor in known, (page.name, path, anchor)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[\w/-]+\.md)", PAGES[0].read_text())
    assert {ROOT / each for each in linked} == set(PAGES[1:])


def test_every_page_that_the_code_names_is_there():
    command = ["git", "grep", "-ohE", r"docs/[a-z/-]+\.md", "--", ".", ":!docs"]
    named = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert [each for each in named if not (ROOT / each).exists()] == []


def test_only_a_page_for_maintainers_names_a_commit():
    commit = r"\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7}\b"
    naming = [each for each in PAGES if re.search(commit, each.read_text())]
    assert {each.parent.name for each in naming} == {"internals"}


def test_the_command_the_chart_and_the_docs_have_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((ROOT / "helm/redraft/Chart.yaml").read_text())
    images = re.findall(r"redraft:([\d.]+)", (DOCS / "reference/deployment.md").read_text())
    said = redraft("--version").stdout.split()[-1]
    assert {said, chart["version"], chart["appVersion"], *images} == {version}
